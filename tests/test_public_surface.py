"""What programs may rely on: the names, signatures, defaults and flags in public_surface.txt.

After adding to them, run this file to write that one again. A line that changes or goes is a break, and needs
its upgrade step in CHANGELOG.md.
"""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

from frcnn.commands.cli import frcnn
from frcnn.inference.predictor import Predictor
from frcnn.settings.config import Config, flatten
from frcnn.training.callbacks import State

PINNED = Path(__file__).with_name("public_surface.txt")
MODULES = ["frcnn", "frcnn.method", "proposal"]
MODULES += [f"proposal.{name}" for name in ("boxes", "tf_boxes", "layer", "gradients", "legacy")]
# Of these, the other members are for frcnn's own use.
ONLY = {"Run": ("status", "log", "metrics")}


def signature(function):
    """Without annotations, which programs cannot depend on."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        named = callable(default) and default is not parameter.empty
        parameters.append(
            parameter.replace(annotation=parameter.empty, default=default.__name__ if named else default)
        )
    return str(inspect.Signature(parameters))


def described(name, value):
    if inspect.isfunction(value):
        yield f"{name}{signature(value)}"
    elif not inspect.isclass(value) or not value.__module__.startswith(("frcnn", "proposal")):
        yield f"{name} = {value}" if isinstance(value, int) else name
    elif issubclass(value, Exception):
        yield f"{name}: {value.__base__.__name__}"
    else:
        yield f"{name}{signature(value.__new__ if issubclass(value, tuple) else value.__init__)}"
        for member in ONLY.get(value.__name__, sorted(vars(value))):
            found = inspect.getattr_static(value, member)
            if (member == "__call__" or not member.startswith("_")) and (
                inspect.isfunction(found) or isinstance(found, property)
            ):
                yield from described(f"{name}.{member}", found)


def surface():
    for name in MODULES:
        module = importlib.import_module(name)
        for member in sorted(module.__all__):
            yield from described(f"{name}.{member}", getattr(module, member))
    yield from described("state", State)
    for member in ("detect", "propose", "describe", "predict"):
        yield from described(f"detector.{member}", getattr(Predictor, member))
    for name, command in frcnn.commands.items():
        for parameter in command.params:
            default = parameter.default
            shown = f" = {default}" if default and isinstance(default, str | int | float | tuple) else ""
            yield f"frcnn {name} {parameter.opts[0]}{shown}"
    for key, default in flatten(Config()).items():
        yield f"{key} = {default}"


def test_the_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_command_line_starts_without_tensorflow():
    code = "import sys, frcnn.commands.cli; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
