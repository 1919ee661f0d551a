"""Work that releases the GIL, spread over the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from frcnn.machine.hardware import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 16  # items in a task, since a task costs as much as a small item


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
    """`function` of each item, in order, with a progress bar if that takes long."""
    chunks = [items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK)]
    results: list[Result] = []
    with (
        ThreadPoolExecutor(min(cores(), 16)) as pool,
        tqdm(desc=title, total=len(items), leave=False, disable=None, delay=2) as bar,
    ):
        for done in pool.map(lambda chunk: list(map(function, chunk)), chunks):
            results += done
            bar.update(len(done))
    return results
