"""Classes and functions as they are in memory, as lines of text that can be compared."""

import dis
import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from frcnn.custom_code.modules import is_custom
from frcnn.custom_code.private_package import public_name

_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__static_attributes__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__slotnames__", "_abc_impl"),
}


class Description:
    """A description of some objects and all that they refer to, as far as that is defined in modules that it
    `follows`.

    Attributes:
        lines: One for each function and each value, such as `Mine.rate = 4`.
        imported: As "module:name", what they use of other custom modules.
    """

    def __init__(self, objects: Mapping[str, Any], follows: Callable[[str], bool]) -> None:
        self.lines: list[str] = []
        self.imported: set[str] = set()
        self._follows, self._visited = follows, dict[int, Any]()
        for name, value in sorted(objects.items()):
            self._add(name, value)

    def _add(self, name: str, value: Any) -> None:
        if isinstance(value, int | float | complex | str | bytes | range | None):
            self.lines.append(f"{name} = {value!r}")
        elif isinstance(value, np.ndarray | np.generic) or type(value).__name__ == "EagerTensor":
            self.lines.append(f"{name} = an array {_digest(np.asarray(value).tobytes())}")
        elif isinstance(value, set | frozenset):
            self._add(name, tuple(sorted(value, key=repr)))
        elif isinstance(value, tuple):
            self._add_each(name, dict(enumerate(value)))
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            self._add_object(name, value)

    def _add_each(self, name: str, items: Mapping[Any, Any]) -> None:
        for position, (key, item) in enumerate(items.items()):
            self._add(f"{name}[{key if isinstance(key, int | float | str | tuple) else position!r}]", item)

    def _add_object(self, name: str, value: Any) -> None:
        if isinstance(value, list | dict):
            self._add_each(name, value if isinstance(value, dict) else dict(enumerate(value)))
        elif isinstance(value, ModuleType):
            self.lines.append(f"{name} = the module {public_name(value.__name__)}")
        elif isinstance(value, type | FunctionType) and not self._follows(
            public_name(value.__module__ or "")
        ):
            self._add_imported(name, value.__module__ or "", value.__qualname__)
        elif isinstance(value, type):
            self._add(f"{name}.__bases__", value.__bases__)
            for member in sorted(vars(value).keys() - _BOOKKEEPING):
                self._add(f"{name}.{member}", vars(value)[member])
        elif isinstance(value, FunctionType):
            self._add_function(name, value)
        elif isinstance(value, partial):
            self._add(name, (value.func, value.args, value.keywords))
        elif isinstance(value, property):
            self._add(name, value.fget)
        elif hasattr(value, "__wrapped__"):
            self._add(name, value.__wrapped__)
        else:
            self._add(f"type({name})", type(value))
            self._add(name, self._state_of(value))

    def _add_function(self, name: str, function: FunctionType) -> None:
        steps = _steps(function.__code__)
        arguments = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.lines.append(f"{name} = a function {_digest(repr((arguments, steps)).encode())}")
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add(
            f"{name}.defaults", (*(function.__defaults__ or ()), function.__kwdefaults__ or (), *enclosed)
        )
        names = {operand for _, operand in steps}
        read = {operand for step, operand in steps if step == "LOAD_GLOBAL"} & function.__globals__.keys()
        for key in sorted(read):
            value = function.__globals__[key]
            self._add(key, value)
            if isinstance(value, ModuleType) and self._follows(public_name(value.__name__)):
                self._add_each(key, {each: vars(value)[each] for each in sorted(names & vars(value).keys())})
            elif isinstance(value, ModuleType):
                for attribute in sorted(names & vars(value).keys()):
                    self._add_imported(f"{key}.{attribute}", value.__name__, attribute)

    def _add_imported(self, name: str, module: str, qualified_name: str) -> None:
        self.lines.append(f"{name} = {public_name(module)}.{qualified_name}")
        if module and is_custom(module):
            self.imported.add(f"{module}:{qualified_name}")

    def _state_of(self, value: Any) -> Any:
        """The attributes of an object of the user's, or of a set of options."""
        module = public_name(type(value).__module__)
        if module in ("argparse", "types") or self._follows(module) or is_custom(module):
            slots = {slot: getattr(value, slot, None) for slot in getattr(value, "__slots__", ())}
            return slots | getattr(value, "__dict__", {})
        if module.startswith("keras."):
            with suppress(AttributeError, NotImplementedError):
                # Keras numbers its names, and 3.12 leaves a loss's arguments out of its config.
                return value.get_config() | getattr(value, "_fn_kwargs", {}) | {"name": None}
        return ()


def _steps(code: CodeType) -> list[tuple[str, str]]:
    """The instructions of `code` and of the functions inside it, without their positions."""
    steps = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps += _steps(step.argval)
        elif isinstance(step.argval, frozenset):
            steps.append((step.opname, repr(sorted(map(repr, step.argval)))))
        else:
            steps.append(
                (step.opname, repr(step.argval) if step.opname == "LOAD_CONST" else str(step.argval))
            )
    return steps


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
