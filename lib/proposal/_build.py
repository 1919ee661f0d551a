"""The commands that compile csrc/, for setup.py, the tests and the GPU check.

setup.py runs this file before NumPy is installed, so it imports only the standard library.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).with_name("csrc")

# A fused multiply-add would round the union differently from NumPy.
CXX_FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-fno-trapping-math", "-fPIC", "-fvisibility=hidden"]

# Code for x.0 also runs on x.y, so these cover Pascal to Blackwell. Later GPUs compile the PTX.
GPU_ARCHITECTURES = [60, 70, 75, 80, 90, 100, 120]


def find_cxx() -> list[str]:
    """$CXX, or else the usual compiler."""
    found = next(filter(shutil.which, ["c++", "g++", "clang++"]), "c++")
    return shlex.split(os.environ.get("CXX") or found)


def find_nvcc() -> str | None:
    """nvcc from the PATH, or else from $CUDA_HOME."""
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc") or shutil.which(home / "bin" / "nvcc")


def cpu_sources() -> list[str]:
    return sorted(map(str, SOURCES.glob("*.cpp")))


def build_cpu(library: Path) -> None:
    subprocess.run([*find_cxx(), *CXX_FLAGS, "-shared", *cpu_sources(), "-o", library], check=True)


def build_cuda(library: Path) -> None:
    nvcc = find_nvcc()
    if nvcc is None:
        raise FileNotFoundError("nvcc is neither on the PATH nor under $CUDA_HOME")
    known = subprocess.run(
        [nvcc, "--list-gpu-code"], check=True, capture_output=True, text=True
    ).stdout.split()
    targets = [number for number in GPU_ARCHITECTURES if f"sm_{number}" in known]
    # One PTX for all targets: the slow front end runs once, and the kernels use nothing newer.
    ptx = f"compute_{targets[0]}"
    code = ",".join([ptx, *(f"sm_{number}" for number in targets)])
    flags = ["-std=c++17", "-O2", "--fmad=false", f"--gpu-architecture={ptx}", f"--gpu-code={code}"]
    # The runtime is static and hidden, so it cannot clash with the one that TensorFlow loads.
    linking = [
        "-shared",
        "-cudart=static",
        "-ldl",
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        "-Xlinker=--exclude-libs=ALL",
    ]
    subprocess.run([nvcc, *flags, *linking, SOURCES / "cuda.cu", "-o", library], check=True)
