"""`frcnn doctor`: what is installed, and what can run here."""

import os
import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version

import click

from frcnn.machine.gpus import why_unused
from frcnn.machine.runtime import start_tensorflow
from proposal._backends import why_unusable
from proposal._cpu import instruction_sets
from proposal._cuda import device_count

_PACKAGES = ("frcnn", "tensorflow", "keras", "numpy", "opencv-python-headless", "hotcoco", "pycocotools")

Lines = Iterator[tuple[str, str]]


@click.command("doctor")
def command() -> None:
    """Show versions, devices, and the NMS back ends with the reason for any that is missing."""
    for title, lines in [("Versions", _versions()), ("Devices", _devices()), ("NMS back ends", _backends())]:
        click.echo(title)
        for name, text in lines:
            click.echo(f"  {name:<24}{text}")


def _versions() -> Lines:
    yield "python", f"{platform.python_version()} on {platform.platform()}"
    for package in _PACKAGES:
        try:
            yield package, version(package)
        except PackageNotFoundError:
            yield package, "not installed"


def _devices() -> Lines:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    yield "CPU", f"{platform.machine()}, {cores} cores"
    try:
        start_tensorflow()
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    except Exception as error:  # a broken install fails in many ways, and is what this command is for
        yield "GPU", f"unknown, since TensorFlow does not start: {error}"
        return
    for number, gpu in enumerate(gpus):
        yield f"GPU {number}", tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
    if not gpus and (cause := why_unused()):
        yield "GPU", f"NOT USED, so training would run on the CPU. {cause}"
    elif not gpus:
        yield (
            "GPU",
            "TensorFlow sees none. One needs an NVIDIA driver and the extra `gpu`: pip install '.[gpu]'",
        )


def _backends() -> Lines:
    no_cpu, no_cuda = why_unusable("cpu"), why_unusable("cuda")
    yield "auto", "numpy, which is far slower than cpu" if no_cpu else "cpu"
    yield "numpy", "usable"
    yield "cpu", no_cpu or f"usable: {', '.join(reversed(instruction_sets()))} (the first is the default)"
    yield "cuda", no_cuda or f"usable on {device_count()} GPU(s); check it first with tools/check_gpu.py"
