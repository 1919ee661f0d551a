"""How often each checker of gradients passes a wrong rule, or fails a right one."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import click
from tqdm import tqdm

from benchmarks.check_gradient_cases import DTYPES, cases
from benchmarks.check_gradient_judges import FAILED, NOT_RUN, PASSED, UNDECIDED, ours, tensorflows
from frcnn.display.tables import table
from frcnn.machine.runtime import start_tensorflow


@click.command("check-gradient")
@click.option("--peer-python", envvar="FRCNN_PEER_PYTHON", help="A Python that has PyTorch.")
def command(peer_python: str | None) -> None:
    """Count the verdicts of check_gradient and its peers on right and wrong rules."""
    start_tensorflow()
    all_cases = list(cases())
    verdicts = {
        name: [judge(case) for case in tqdm(all_cases, name, leave=False, disable=None)]
        for name, judge in (("check_gradient", ours), ("tf.test.compute_gradient", tensorflows))
    }
    if peer_python:
        module = [peer_python, "-m", "benchmarks.check_gradient_judges"]
        slow, fast = json.loads(subprocess.check_output(module, cwd=Path(__file__).parents[1]))
        verdicts |= {"gradcheck": slow, "gradcheck, fast mode": fast}
    rows = []
    for name, found in verdicts.items():
        for dtype in DTYPES:
            count = Counter(
                (bool(c.mistake), v) for c, v in zip(all_cases, found, strict=True) if c.dtype == dtype
            )
            cells = [
                f"{count[wrong, bad]} of {sum(count[wrong, each] for each in (PASSED, FAILED, UNDECIDED))}"
                for wrong, bad in ((True, PASSED), (False, FAILED))
            ]
            others = [
                f"{count[True, UNDECIDED]} wrong, {count[False, UNDECIDED]} right",
                count[True, NOT_RUN] + count[False, NOT_RUN],
            ]
            rows.append([name, dtype, *cells, *others])
    click.echo(
        table(["Checker", "dtype", "Wrong, passed", "Right, failed", "Cannot tell", "Too large"], rows)
    )
    for case, verdict in zip(all_cases, verdicts["check_gradient"], strict=True):
        if verdict != (FAILED if case.mistake else PASSED):
            click.echo(f"{verdict}: {case}")
