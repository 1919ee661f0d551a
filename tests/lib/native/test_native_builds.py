"""The native code under sanitizers, other compilers and other processors, and as pip builds it."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from proposal import _build

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SANITIZE = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
STRICT = ["-Wall", "-Wextra", "-Werror"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-4000:]
    return done


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def replay(solved_cases, folder, compile_command, runner=()):
    """Build replay.cpp, and feed it the cases with NumPy's answers."""
    compiler, *rest = compile_command
    run(
        compiler, *_build.CXX_FLAGS, "-I", _build.SOURCES, HERE / "replay.cpp", *rest, "-o", folder / "replay"
    )
    parts = [np.int64(len(solved_cases))]
    for (boxes, scores, threshold, limit, groups), expected in solved_cases:
        best = np.argsort(-scores, kind="stable")[:limit]
        header = np.array([len(boxes), len(best), groups is not None, len(expected)])
        parts += [header, np.float32(threshold), boxes, scores, groups, expected, best]
    cases = b"".join(part.tobytes() for part in parts if part is not None)
    assert run(*runner, folder / "replay", input=cases).stdout.decode() == f"{len(solved_cases)} agree\n"


def test_cpu_code_under_sanitizers(solved_cases, tmp_path):
    replay(solved_cases, tmp_path, [need("g++"), *SANITIZE, *STRICT, *_build.cpu_sources()])


def test_cuda_code_under_sanitizers(solved_cases, tmp_path):
    shimmed = ["-DREPLAY_CUDA", "-I", HERE / "shim", "-xc++", _build.SOURCES / "cuda.cu"]
    edges = [solved for solved in solved_cases if len(solved[0].boxes) in (0, 1, 33, 1024, 1025)]
    limited = [solved for solved in solved_cases if solved[0].limit in (0, 100)]
    replay(edges + limited, tmp_path, [need("g++"), *SANITIZE, *shimmed])


def test_clang(solved_cases, tmp_path):
    replay(solved_cases, tmp_path, [need("clang++"), *STRICT, *_build.cpu_sources()])


def test_arm(solved_cases, tmp_path):
    compiler = [need("aarch64-linux-gnu-g++"), "-static", *STRICT, *_build.cpu_sources()]
    replay(solved_cases, tmp_path, compiler, runner=[need("qemu-aarch64")])


def test_the_installed_library_runs_on_a_processor_without_avx():
    script = """
import proposal
print(proposal._cpu.instruction_sets(), proposal.nms([[0, 0, 2, 2]] * 300, range(300), 0.5, backend="cpu"))
print(proposal._backends.why_unusable("cpu:avx2"))
"""
    # The host may name its own processor to OpenBLAS, which NumPy calls on import.
    old = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    output = run(
        need("qemu-x86_64"), "-cpu", "Nehalem", sys.executable, "-c", script, env=old
    ).stdout.decode()
    assert "['portable'] [299]" in output
    assert "this processor has only portable" in output


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    # Built from a copy, since a build leaves files beside its source.
    leave_out = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info")
    source = shutil.copytree(ROOT, folder / "source", ignore=leave_out)
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.tar.gz"))


def use_wheel(sdist, folder, script, **environment):
    """Build a wheel from the sdist, unpack it, and run `script` on it."""
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".so")]
    shutil.unpack_archive(sdist, folder / "source", filter="data")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    run(*build, *(folder / "source").iterdir(), env=os.environ | environment)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    prelude = f"import proposal; assert proposal.__file__.startswith({str(folder)!r})\n"
    return run(sys.executable, "-c", prelude + script, cwd=folder / "site")


def test_a_wheel_holds_both_libraries(sdist, tmp_path):
    need("nvcc")
    script = "proposal._cuda.library(); print(proposal.nms([[0, 0, 1, 1]] * 2, [1, 2], 0.5, backend='cpu'))"
    assert use_wheel(sdist, tmp_path, script).stdout == b"[1]\n"


def test_without_a_compiler_the_install_works_and_says_so_once(sdist, tmp_path):
    script = """
import warnings; warnings.simplefilter("always")
print(proposal.backends(), [proposal.nms([[0, 0, 1, 1]] * 2, [1, 2], 0.5).tolist() for _ in range(2)])
print(proposal._backends.why_unusable("cpu"))
"""
    done = use_wheel(sdist, tmp_path, script, CXX="/no/such/compiler", PATH="")
    assert done.stdout.startswith(b"['numpy'] [[1], [1]]")
    assert b"was not built. With g++ or clang++ installed, reinstall" in done.stdout
    assert done.stderr.count(b"Using NumPy") == 1


def check_gpu(python):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([python, ROOT / "tools/check_gpu.py"], capture_output=True, text=True, env=hidden)


def test_the_gpu_tool_builds_and_stops_where_no_gpu_is_visible(peer_python):
    need("nvcc")
    done = check_gpu(peer_python)
    assert (done.returncode, done.stdout) == (1, "Built both libraries.\n")
    assert "It needs an NVIDIA GPU" in done.stderr


def test_the_gpu_tool_does_not_pass_training_on_a_cpu():
    done = check_gpu(sys.executable)
    assert done.returncode == 1 and "PASSED" not in done.stdout
    assert "TensorFlow sees no GPU" in done.stderr or "It needs an NVIDIA GPU" in done.stderr
