"""Benchmarks against peers: `python tools/benchmark.py --help`. Each one is a module in benchmarks/."""

import click


@click.group()
def benchmark() -> None:
    """Time frcnn beside whichever peers are installed."""


if __name__ == "__main__":
    benchmark()
