"""Backbones' weights as PyTorch saves them, to this project's names and layouts."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from frcnn.errors import InputError
from frcnn.settings.model import DINOV2_WIDTHS, ModelSettings

Arrays = Mapping[str, np.ndarray]


def pretrained_weights(
    settings: ModelSettings, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """The values that `settings.weights` holds for a detector whose weights have these names and shapes."""
    if settings.weights is None:
        return {}
    state = read_safetensors(_fetch(settings.weights))
    wanted = [name for name in shapes if re.match(r"backbone\.|head\.layer4\.", name)]
    try:
        if settings.backbone in DINOV2_WIDTHS:
            values = dinov2_weights(state, max(settings.dinov2_layers))
        else:
            values = resnet_weights(state, wanted, settings.norm_epsilon)
    except KeyError as error:
        raise InputError(
            f"model.weights {settings.weights} is not a {settings.backbone}: it has no {error}"
        ) from None
    # A deeper ResNet of the same family holds every weight of a shallower one.
    blocks = [{m[0] for name in names if (m := re.search(r"layer3\.\d+", name))} for names in (state, wanted)]
    if blocks[0] != blocks[1] or any(value.shape != shapes[name] for name, value in values.items()):
        raise InputError(f"model.weights {settings.weights} is not a {settings.backbone}: its layers differ")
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


def dinov2_weights(state: Arrays, blocks: int) -> dict[str, np.ndarray]:
    """From the state dict of transformers' Dinov2Model, or of a classifier built on one."""
    state = {name.removeprefix("dinov2."): value for name, value in state.items()}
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
    if "embeddings.register_tokens" in state:
        raise InputError("model.weights is a DINOv2 with registers, which is another architecture")
    return {f"backbone.{name}": value for name, value in values.items()}


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return {name: value.astype(np.float32, copy=False) for name, value in load_file(path).items()}
    except SafetensorError as error:
        raise InputError(f"{path} is not a readable safetensors file: {error}") from None


def _fetch(weights: str) -> Path:
    """A local file as it is, or the file of a Hugging Face model, in a folder or from the hub."""
    path = Path(weights).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        if not (path / "model.safetensors").is_file():
            raise InputError(f"model.weights {weights} is a folder without a model.safetensors")
        return path / "model.safetensors"
    if not re.fullmatch(r"[\w-]+/[\w.-]+", weights) or weights.endswith(".safetensors"):
        raise InputError(
            f"model.weights {weights} is no file, no folder, and no hub name such as timm/resnet18.a1_in1k"
        )
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except Exception as error:  # a cut connection raises whatever the hub's HTTP library of the day does
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(
            f"model.weights: cannot download {weights} ({cause}). "
            "Check the name and try again, or give the path of a local .safetensors file"
        ) from None
