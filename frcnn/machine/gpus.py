"""Why TensorFlow does not use a machine's GPUs. It falls back on the CPU without a word."""

import ctypes
import os
from importlib.metadata import version
from pathlib import Path

from frcnn.machine.requirements import overwritten_libraries, unmet_requirements

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_NODES = Path("/dev")
_NO_DEVICE = 100  # CUDA's error number


def why_unused() -> str | None:
    """The reason that TensorFlow sees no GPU.

    None if there is none to see, or the user has hidden them all.
    """
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None and (not chosen.strip() or chosen.startswith("-")):
        return None
    status = _driver_status()
    if status is None:
        has_card = _has_nvidia_card() or any(_NVIDIA_NODES.glob("nvidia[0-9]*"))
        missing = "NVIDIA's driver library, libcuda.so.1, cannot be loaded. Install the driver"
        return (
            f"{missing}; in a container, pass the GPU in, as with `docker run --gpus all`"
            if has_card
            else None
        )
    if status == _NO_DEVICE:
        return chosen and f"CUDA_VISIBLE_DEVICES={chosen} names no GPU"
    if status:
        return f"NVIDIA's driver does not start (CUDA error {status}). `nvidia-smi` may say why"
    if unmet := [line for line in unmet_requirements("tensorflow", "and-cuda") if line.startswith("nvidia-")]:
        return f"TensorFlow lacks its CUDA libraries ({'; '.join(unmet[:3])}). Run: pip install '.[gpu]'"
    return (
        library_clash() or "TensorFlow cannot load a CUDA library. With TF_CPP_MIN_LOG_LEVEL=0 it says more"
    )


def library_clash() -> str | None:
    """PyTorch's -cu13 packages put their files over these, and leave the versions as they were."""
    for package in ("nvidia-cudnn-cu12", "nvidia-nccl-cu12"):
        if changed := overwritten_libraries(package):
            return (
                f"Another package, such as PyTorch's, has overwritten {changed[0]} of {package}. Keep "
                "PyTorch in an environment of its own, and run: pip install --force-reinstall --no-deps "
                f"{package}=={version(package)}"
            )
    return None


def _driver_status() -> int | None:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return None


def _has_nvidia_card() -> bool:
    """Whether a device has the PCI numbers of NVIDIA and of a display controller."""
    return any(
        vendor.read_text().strip() == "0x10de" and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
