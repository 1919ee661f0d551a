// One integer for a score and its index, so that sorting keys upwards gives the order of the NMS contract.
#pragma once

#include <stdint.h>
#include <string.h>

#ifndef PROPOSAL_DEVICE
#define PROPOSAL_DEVICE
#endif

PROPOSAL_DEVICE inline uint32_t falling_key(float score) {
  score += 0.0f;  // -0 becomes +0, since the two tie
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  return bits >> 31 ? bits : bits ^ 0x7fffffffu;
}

PROPOSAL_DEVICE inline uint64_t rank_key(float score, uint32_t index) { return uint64_t{falling_key(score)} << 32 | index; }
