"""What a moving average of the weights does to the AP, and to its spread across seeds."""

from pathlib import Path

import click
import numpy as np

import frcnn
from frcnn.display.tables import table
from frcnn.machine.runtime import configure_process
from frcnn.settings.config import parse_overrides

EVERY = 5  # steps between two updates of the averages
SPANS = (0.05, 0.2)  # their time constants, as shares of the run


class Averages(frcnn.Callback):
    """Scores each average by putting it in the place of the run's best checkpoint."""

    def __init__(self) -> None:
        self._means: dict[float, dict[str, np.ndarray]] = {}
        self.scores: list[float] = []

    def on_start(self, state: frcnn.State) -> None:
        if state.step:
            raise click.ClickException(
                f"{state.out} has begun, and its averages are lost. Choose another --out"
            )

    def on_step(self, state: frcnn.State) -> None:
        if state.step % EVERY == 0:
            weights = state.weights()
            for span in SPANS:
                # At first a plain mean, so that the random weights do not linger.
                share = min(max(EVERY / (span * state.settings.train.length), 4 * EVERY / state.step), 1)
                mean = self._means.get(span, weights)
                self._means[span] = {
                    name: mean[name] + share * (new - mean[name]) for name, new in weights.items()
                }

    def on_end(self, state: frcnn.State) -> None:
        for number, span in enumerate(SPANS):
            frcnn.Run(state.out).checkpoints.save_if_best(state.step, self._means[span], 2 + number)
            self.scores.append(frcnn.evaluate(state.out, checkpoint="best")["AP"])


@click.command()
@click.argument("recipe")
@click.option("--data")
@click.option("--out", type=click.Path(path_type=Path), required=True)
@click.option("--seeds", default=8, show_default=True)
@click.option("--set", "overrides", multiple=True)
def main(recipe: str, data: str | None, out: Path, seeds: int, overrides: tuple[str, ...]) -> None:
    configure_process()
    scores = []
    for seed in range(seeds):
        averages, settings = Averages(), parse_overrides(overrides) | {"train.seed": seed}
        last = frcnn.train(
            recipe, data=data, out=out / f"seed{seed}", settings=settings, callbacks=[averages]
        )
        scores.append([last["AP"], *averages.scores])
    names = ["The last", *(f"Averaged over {span:.0%} of the run" for span in SPANS)]
    rows = [
        [name, f"{own.mean():.4f}", f"{own.std(ddof=1):.4f}"]
        for name, own in zip(names, np.transpose(scores), strict=True)
    ]
    click.echo(table(["Weights", "Mean AP", "Deviation across seeds"], rows, "pipe"))


if __name__ == "__main__":
    main()
