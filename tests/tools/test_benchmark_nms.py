"""The NMS benchmark must refuse to time a contender that keeps other boxes."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import proposal


@pytest.fixture
def benchmark_with(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    from benchmarks import nms

    def run(peer, *arguments):
        monkeypatch.setattr(nms, "installed_peers", lambda: {"a peer": lambda case: lambda: peer(*case)})
        return CliRunner().invoke(nms.command, ["--seconds", "0", *arguments])

    return run


@pytest.mark.slow
def test_prints_four_tables_and_draws_one(benchmark_with, tmp_path):
    result = benchmark_with(proposal.nms, "--plot", str(tmp_path / "nms.png"))
    assert result.exit_code == 0, result.output
    assert result.output.count("(ms) |") == 4
    assert "| a peer | " in result.output
    assert (tmp_path / "nms.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_refuses_a_disagreement(benchmark_with):
    result = benchmark_with(lambda *case: proposal.nms(*case)[:-1])
    assert result.exit_code == 1
    assert "a peer and proposal.nms keep different boxes" in result.output
