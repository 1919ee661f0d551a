from functools import cache

import pytest
from nms_cases import FAMILIES, cases_of

import proposal
from proposal import _cpu


@cache
def _solve(family):
    return [(case, case.run(proposal.nms, "numpy")) for case in cases_of(family)]


@pytest.fixture(params=FAMILIES, ids=lambda family: family.__name__)
def solved_family(request):
    """One family's cases, each with NumPy's answer."""
    return _solve(request.param)


@pytest.fixture(scope="session")
def solved_cases():
    return [solved for family in FAMILIES for solved in _solve(family)]


@pytest.fixture(params=["cpu:portable", "cpu:avx2", "cpu:avx512", "cuda"])
def native(request):
    """Each native back end. Missing hardware skips, but a CPU library that did not build fails."""
    family, _, variant = request.param.partition(":")
    if family == "cuda" and "cuda" not in proposal.backends():
        pytest.skip("needs a GPU")
    if family == "cpu" and variant not in _cpu.instruction_sets():
        pytest.skip(f"this processor lacks {variant}")
    return request.param
