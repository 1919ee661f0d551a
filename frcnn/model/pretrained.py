"""Backbones' weights as PyTorch saves them, to this project's names and layouts."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from frcnn.errors import InputError
from frcnn.settings.model import DINOV2_BLOCKS, DINOV2_WIDTHS, ModelSettings

Arrays = Mapping[str, np.ndarray]


class StateDict(dict[str, np.ndarray]):
    """Notes which entries are read. A network without some of its layers computes something else."""

    def __init__(self, entries: Arrays) -> None:
        super().__init__(entries)
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self._read.add(name)
        return super().__getitem__(name)

    def refuse_unread(self, spare: Iterable[str], problem: str) -> None:
        """`spare` are the starts of names that the backbone's features do not depend on."""
        unread = [name for name in self.keys() - self._read if not name.endswith("num_batches_tracked")]
        if dropped := [name for name in unread if not name.startswith(tuple(spare))]:
            raise InputError(f"{problem}: it has layers that would be dropped, such as {min(dropped)}")


def pretrained_weights(
    saved: Arrays, settings: ModelSettings, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Our weights from the state dict of `settings.weights`, for a detector whose weights have these names
    and shapes.
    """
    state = StateDict({name.removeprefix("dinov2."): value for name, value in saved.items()})
    wanted = [name for name in shapes if re.match(r"backbone\.|head\.(layer4|fc6|fc7)\.", name)]
    mismatch = f"model.weights {settings.weights} is not a {settings.backbone}"
    try:
        if settings.backbone in DINOV2_WIDTHS:
            blocks = max(settings.dinov2_layers)
            values = dinov2_weights(state, blocks)
            spare = ["classifier", "embeddings.mask_token"]
            spare += [f"encoder.layer.{block}." for block in range(blocks, DINOV2_BLOCKS)]
        elif settings.backbone == "vgg16":
            values = vgg_weights(state, wanted)
            spare = (
                ["head.fc.", "classifier.6."]
                if settings.head == "last_stage"
                else ["head.", "pre_logits.", "classifier."]
            )
        else:
            values = resnet_weights(state, wanted, settings.norm_epsilon)
            spare = ["fc."] if any("layer4." in name for name in wanted) else ["fc.", "layer4."]
    except KeyError as error:
        raise InputError(f"{mismatch}: it has no {error}") from None
    if any(value.shape != shapes[name] for name, value in values.items()):
        raise InputError(f"{mismatch}: its layers differ")
    state.refuse_unread(spare, mismatch)
    return values


def resnet_weights(state: Arrays, names: Iterable[str], epsilon: float) -> dict[str, np.ndarray]:
    """The kernel, scale and bias of each convolution among `names`, from a ResNet's state dict."""
    values: dict[str, np.ndarray] = {}
    for layer in {name.rpartition(".")[0] for name in names}:
        conv = layer.partition(".")[2]
        conv, norm = (
            (f"{conv}.0", f"{conv}.1") if conv.endswith("downsample") else (conv, conv.replace("conv", "bn"))
        )
        kernel = state[f"{conv}.weight"].transpose(2, 3, 1, 0)
        scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + np.float32(epsilon))
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        values |= {f"{layer}.kernel": kernel, f"{layer}.scale": scale, f"{layer}.bias": bias}
    return values


def vgg_weights(state: Arrays, names: Collection[str]) -> dict[str, np.ndarray]:
    """The convolutions, and fc6 and fc7 if they are among `names`, under timm's keys or torchvision's."""
    values = {}
    convs = sorted({name.rpartition(".")[0] for name in names if name.startswith("backbone.")})
    for conv, number in zip(convs, (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28), strict=True):
        values[f"{conv}.kernel"] = state[f"features.{number}.weight"].transpose(2, 3, 1, 0)
        values[f"{conv}.bias"] = state[f"features.{number}.bias"]
    if "head.fc6.kernel" in names:
        of_timm = "pre_logits.fc1.weight" in state
        layers = ("pre_logits.fc1", "pre_logits.fc2") if of_timm else ("classifier.0", "classifier.3")
        for ours, theirs, side in zip(("head.fc6", "head.fc7"), layers, (7, 1), strict=True):
            kernel = state[f"{theirs}.weight"]  # with the channels first
            values[f"{ours}.kernel"] = kernel.reshape(len(kernel), -1, side * side).T.reshape(-1, len(kernel))
            values[f"{ours}.bias"] = state[f"{theirs}.bias"]
    return values


def dinov2_weights(state: Arrays, blocks: int) -> dict[str, np.ndarray]:
    """Our weights from the state dict of transformers' Dinov2Model."""
    positions, patches = state["embeddings.position_embeddings"][0], "embeddings.patch_embeddings.projection"
    values = {
        "embedding.first": state["embeddings.cls_token"][0, 0] + positions[0],
        "embedding.kernel": positions[1:].reshape(math.isqrt(len(positions) - 1), -1),
        "patches.kernel": state[f"{patches}.weight"].transpose(2, 3, 1, 0).reshape(-1, positions.shape[1]),
        "patches.bias": state[f"{patches}.bias"],
    }
    layers = {"norm": "layernorm"}
    for i in range(blocks):
        ours, theirs = f"block{i}", f"encoder.layer.{i}"
        layers |= {
            f"{ours}.{part}": f"{theirs}.attention.attention.{part}" for part in ("query", "key", "value")
        }
        layers[f"{ours}.output"] = f"{theirs}.attention.output.dense"
        for n in (1, 2):
            layers |= {f"{ours}.norm{n}": f"{theirs}.norm{n}", f"{ours}.fc{n}": f"{theirs}.mlp.fc{n}"}
            values[f"{ours}.scale{n}"] = state[f"{theirs}.layer_scale{n}.lambda1"]
    for ours, theirs in layers.items():
        weight = state[f"{theirs}.weight"]
        values[f"{ours}.{'scale' if weight.ndim == 1 else 'kernel'}"] = weight.T
        values[f"{ours}.bias"] = state[f"{theirs}.bias"]
    return {f"backbone.{name}": value for name, value in values.items()}


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which takes half a second)

    try:
        return {name: value.astype(np.float32, copy=False) for name, value in load_file(path).items()}
    except SafetensorError as error:
        raise InputError(f"{path} is not a readable safetensors file: {error}") from None
