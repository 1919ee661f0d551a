"""A torchvision Faster R-CNN's state dict, to this project's settings and weights."""

import argparse
import math
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.errors import InputError
from frcnn.model.pretrained import Arrays, StateDict, read_safetensors, resnet_weights
from frcnn.settings.model import RESNET_LAYOUTS, ModelSettings

# Our name for each layer after the backbone, and torchvision's.
LAYERS = {
    **{f"neck.lateral{level}": f"backbone.fpn.inner_blocks.{level}" for level in range(4)},
    **{f"neck.smooth{level}": f"backbone.fpn.layer_blocks.{level}" for level in range(4)},
    "rpn.conv": "rpn.head.conv",
    "rpn.logits": "rpn.head.cls_logits",
    "rpn.deltas": "rpn.head.bbox_pred",
    "head.fc1": "roi_heads.box_head.fc6",
    "head.fc2": "roi_heads.box_head.fc7",
    "head.logits": "roi_heads.box_predictor.cls_score",
    "head.deltas": "roi_heads.box_predictor.bbox_pred",
}
BODY = "backbone.body."


def read_state(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a .safetensors or .pth file, under the key names of torchvision before 0.13."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    saved = read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read_pth(path)
    newer = r"(fpn\.\w+_blocks\.\d|rpn\.head\.conv)(?:\.0)+\.(weight|bias)$"  # each conv became a Sequential
    state = {re.sub(newer, r"\1.\2", key.removeprefix("module.")): value for key, value in saved.items()}
    needed = {f"{layer}.{kind}" for layer in LAYERS.values() for kind in ("weight", "bias")}
    extra = {key for key in state if not key.startswith(BODY)} - needed
    for problem, keys in (("lacks", needed - state.keys()), ("also has", extra)):
        if keys:
            raise InputError(
                f"{path} is not a state dict of fasterrcnn_resnet50_fpn: it {problem} {min(keys)}. "
                "The _v2, MobileNet and Mask R-CNN models are other architectures"
            )
    return state


def implied_settings(state: Arrays) -> dict[str, Any]:
    """The settings that the weights' shapes determine."""
    blocks = {match.groups() for key in state if (match := re.match(rf"{BODY}layer(\d)\.(\d+)\.", key))}
    depths = tuple(sum(stage == str(number) for stage, _ in blocks) for number in range(1, 5))
    layout = (depths, f"{BODY}layer1.0.conv3.weight" in state)
    names = [name for name, known in RESNET_LAYOUTS.items() if known == layout]
    if not names:
        raise InputError(
            f"The backbone has {depths} blocks in its stages, and is none of {', '.join(RESNET_LAYOUTS)}"
        )
    channels = len(state["rpn.head.conv.bias"])
    width, inputs = state["roi_heads.box_head.fc6.weight"].shape
    return {
        "model.backbone": names[0],
        "model.channels": channels,
        "model.head_width": width,
        "model.roi_size": math.isqrt(inputs // channels),
    }


def convert(state: Arrays, settings: ModelSettings) -> dict[str, np.ndarray]:
    """Our weights. Class i of ours is class i + 1 of torchvision's, whose background comes first."""
    body = StateDict({key.removeprefix(BODY): value for key, value in state.items() if key.startswith(BODY)})
    convs = [
        key.removesuffix(".weight").replace("downsample.0", "downsample")
        for key, value in body.items()
        if value.ndim == 4
    ]
    try:
        weights = resnet_weights(body, [f"backbone.{conv}.kernel" for conv in convs], settings.norm_epsilon)
    except KeyError as error:
        raise InputError(f"The backbone has no {error}, so it is not a ResNet with batch norm") from None
    body.refuse_unread(["fc."], "The backbone is not a plain ResNet")
    for ours, theirs in LAYERS.items():
        kernel = state[f"{theirs}.weight"]
        weights[f"{ours}.kernel"] = kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T
        weights[f"{ours}.bias"] = state[f"{theirs}.bias"]
    # PyTorch flattens pooled features with the channels first.
    first = weights["head.fc1.kernel"]
    by_channel = first.reshape(len(state["rpn.head.conv.bias"]), -1, first.shape[1])
    weights["head.fc1.kernel"] = by_channel.transpose(1, 0, 2).reshape(first.shape)
    for kind in ("kernel", "bias"):
        weights[f"head.logits.{kind}"] = np.roll(weights[f"head.logits.{kind}"], -1, axis=-1)
        weights[f"head.deltas.{kind}"] = weights[f"head.deltas.{kind}"][..., 4:]
    return weights


def _read_pth(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        raise InputError(
            f"Reading {path} needs PyTorch. Install its CPU build (docs/coco.md), or convert the file "
            "where it is installed: safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        ) from None
    try:
        # torchvision's training script saves its command line too, in a class that only holds attributes.
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are not loaded because they can run code. "
            "Save model.state_dict() alone"
        ) from None
    if not isinstance(saved, dict):
        raise InputError(f"{path} holds a {type(saved).__name__}, not a state dict")
    # Training scripts tend to save the state dict beside the optimizer's.
    state = next((saved[key] for key in ("model", "state_dict", "model_state_dict") if key in saved), saved)
    return {key: value.detach().float().numpy() for key, value in state.items() if torch.is_tensor(value)}
