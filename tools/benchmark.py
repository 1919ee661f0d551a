"""Benchmarks against peers: `python tools/benchmark.py --help`. Each one is a module in benchmarks/."""

import click
from benchmarks import data_scale, nms


@click.group()
def benchmark() -> None:
    """Time frcnn beside whichever peers are installed."""


benchmark.add_command(data_scale.command)
benchmark.add_command(nms.command)

if __name__ == "__main__":
    benchmark()
