// One integer for a score and its index, so that sorting keys upwards gives the order of the NMS contract.
#pragma once

#include <stdint.h>
#include <string.h>

#ifndef PROPOSAL_DEVICE
#define PROPOSAL_DEVICE
#endif

PROPOSAL_DEVICE inline uint64_t rank_key(float score, uint32_t index) {
  score += 0.0f;  // -0 becomes +0, since the two tie
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  const uint32_t falling = bits >> 31 ? bits : bits ^ 0x7fffffffu;
  return uint64_t{falling} << 32 | index;
}
