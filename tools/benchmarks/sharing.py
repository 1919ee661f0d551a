"""What sharing the variance among a study's arms gains and risks, on arms that all do nothing."""

from typing import NamedTuple

import click
import numpy as np

from frcnn.ablation.statistics import MIN_SEEDS, joint_level, paired_effect, verdict
from frcnn.ablation.variance import shared_spreads
from frcnn.display.tables import table


class Screen(NamedTuple):
    """A run's score is its seed's luck, which all arms share, and its own, whose deviation is 1."""

    arms: int
    seeds: int
    noisier: tuple[float, ...] = ()  # the deviations of the last arms
    baseline: float = 1


class Rates(NamedTuple):
    coverage: float  # of all the 95% intervals
    last_arm: float  # of that arm's alone
    width: float  # over that of Student's t on each arm's own pairs
    joint_width: float
    false_verdicts: float  # the share of studies with any


NOISE = {
    "Alike": {},
    "One arm 3 times as noisy": {"noisier": (3,)},
    "One arm 10 times": {"noisier": (10,)},
    "Four arms 3 times": {"noisier": (3,) * 4},
    "The baseline 3 times": {"baseline": 3},
    "The baseline 10 times": {"baseline": 10},
}


@click.command("sharing")
@click.option("--studies", type=click.IntRange(1), default=2000, show_default=True, help="For each row.")
def command(studies: int) -> None:
    """Coverage, width and false verdicts of studies of 12 arms."""
    rows = []
    for seeds in (3, 5):
        for name, noise in NOISE.items():
            found = rates(Screen(12, seeds, **noise), studies)  # type: ignore[arg-type]
            verdicts = (
                [f"{found.joint_width:.2f}", f"{found.false_verdicts:.1%}"]
                if seeds >= MIN_SEEDS
                else ["", ""]
            )
            rows.append(
                [
                    seeds,
                    name,
                    f"{found.coverage:.1%}",
                    f"{found.last_arm:.1%}",
                    f"{found.width:.2f}",
                    *verdicts,
                ]
            )
    titles = [
        "Seeds",
        "Noise",
        "Coverage",
        "Of the last arm",
        "Width",
        "Joint width",
        "Studies with a false verdict",
    ]
    click.echo(table(titles, rows, "pipe"))


def rates(screen: Screen, studies: int) -> Rates:
    random, level = np.random.default_rng(0), joint_level(False, 0, screen.arms - 1)
    usual = [1.0] * (screen.arms - 1 - len(screen.noisier))
    deviations = np.array([screen.baseline, *usual, *screen.noisier])[:, None]
    covered, widths, is_false = [], [], []
    for _ in range(studies):
        scores = random.normal(size=screen.seeds) + deviations * random.normal(
            size=(screen.arms, screen.seeds)
        )
        spreads = shared_spreads(
            {str(arm): own for arm, own in enumerate(scores)}, "0", screen.seeds >= MIN_SEEDS
        )
        shared, alone = (
            [
                paired_effect(scores[arm] - scores[0], None, known.get(str(arm)), joint_alpha=level)
                for arm in range(1, screen.arms)
            ]
            for known in (spreads, {})
        )
        covered.append([effect.low <= 0 <= effect.high for effect in shared])
        widths.append(
            [
                [(each.high - each.mean, each.joint_high - each.mean) for each in kind]
                for kind in (shared, alone)
            ]
        )
        is_false.append(any(verdict(effect) in ("better", "worse") for effect in shared))
    width, joint_width = np.divide(*np.mean(widths, axis=(0, 2)))
    return Rates(
        float(np.mean(covered)), np.mean(covered, axis=0)[-1], width, joint_width, float(np.mean(is_false))
    )
