"""A `PyOp`'s functions and constants as the JSON of a .keras file, under Keras's own rules of safety."""

import builtins
import dis
import importlib
import types
from collections.abc import Callable
from typing import Any

import keras
import numpy as np


def dump_function(fn: Callable) -> dict[str, Any]:
    name = getattr(fn, "__name__", None)
    if isinstance(fn, np.ufunc) and getattr(np, fn.__name__, None) is fn:
        return {"ufunc": name}
    if name == "<lambda>":
        return {"lambda": keras.layers.Lambda(fn, name="fn").get_config(), "modules": _modules_of(fn)}
    if isinstance(fn, types.FunctionType) or hasattr(fn, "get_config"):
        return {"object": keras.saving.serialize_keras_object(fn)}
    if name is None:
        raise TypeError(
            f"{fn!r} has no name to be saved under. Use a def, with its settings in the layer's `arguments`."
        )
    return {"name": keras.saving.get_registered_name(fn)}


def load_function(config: dict[str, Any]) -> Callable:
    if "object" in config:
        return keras.saving.deserialize_keras_object(config["object"])
    if "lambda" in config:
        # This raises unless the user has said that the file is trusted, so it comes before any import.
        fn = keras.layers.Lambda.from_config(dict(config["lambda"])).function
        modules = {alias: importlib.import_module(module) for alias, module in config["modules"].items()}
        scope = {"__builtins__": builtins, **modules}
        return types.FunctionType(fn.__code__, scope, argdefs=fn.__defaults__, closure=fn.__closure__)
    # A file may name a ufunc, which only computes, but not any function of NumPy's: np.load can run code.
    if isinstance(found := getattr(np, config.get("ufunc", ""), None), np.ufunc):
        return found
    name = config.get("name", config.get("ufunc"))
    if (found := keras.saving.get_registered_object(name)) is None:
        raise TypeError(f"A PyOp calls {name}. Pass it to load_model as custom_objects={{{name!r}: ...}}.")
    return found


def _modules_of(fn: Any) -> dict[str, str]:
    """The modules that a lambda reads. Keras saves its code, but none of the globals that the code needs."""
    used = {name: fn.__globals__[name] for name in _globals_in(fn.__code__) if name in fn.__globals__}
    lost = [name for name, value in used.items() if not isinstance(value, types.ModuleType)]
    held = [
        *zip(fn.__code__.co_freevars, (cell.cell_contents for cell in fn.__closure__ or ()), strict=True),
        *(("a default", value) for value in fn.__defaults__ or ()),
    ]
    lost += [name for name, value in held if type(value) not in (bool, int, float, str, type(None))]
    lost += fn.__kwdefaults__ or ()
    if lost:
        raise TypeError(
            f"A lambda of a PyOp reads {', '.join(sorted(lost))}, which cannot be saved with it. "
            "Use a def, or pass the values in the layer's `arguments`."
        )
    return {name: module.__name__ for name, module in used.items()}


def _globals_in(code: types.CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(_globals_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def dump_constant(value: Any) -> Any:
    """JSON would make a list of a tuple, which NumPy refuses as `axis`."""
    if isinstance(value, dict):
        return {"dict": [[dump_constant(key), dump_constant(item)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        return {"tuple" if isinstance(value, tuple) else "list": [dump_constant(item) for item in value]}
    return {"value": keras.saving.serialize_keras_object(value)}


def load_constant(config: dict[str, Any]) -> Any:
    ((kind, content),) = config.items()
    if kind == "dict":
        return {load_constant(key): load_constant(item) for key, item in content}
    if kind == "value":
        return keras.saving.deserialize_keras_object(content)
    items = [load_constant(item) for item in content]
    return tuple(items) if kind == "tuple" else items
