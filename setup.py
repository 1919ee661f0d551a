"""One distribution with two import packages: `frcnn`, and `proposal` from lib/ with its native libraries."""

from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("lib/proposal/csrc")


class BuildLibraries(build_ext):
    """Builds plain shared libraries, which `proposal` opens with ctypes."""

    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split(".")).with_suffix(".so"))


cpu = Extension(
    "proposal.libproposal_cpu",
    sources=sorted(path.as_posix() for path in SOURCES.glob("*.cpp")),
    depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
    # A fused multiply-add would round the union differently from NumPy.
    extra_compile_args=["-std=c++17", "-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden"],
    optional=True,
)

setup(
    packages=[*find_packages(include=["frcnn*"]), "frcnn.experiments", *find_packages("lib")],
    package_dir={"frcnn": "frcnn", "frcnn.experiments": "experiments", "proposal": "lib/proposal"},
    package_data={"frcnn": ["py.typed"], "frcnn.experiments": ["*.yaml"], "proposal": ["py.typed"]},
    ext_modules=[cpu],
    cmdclass={"build_ext": BuildLibraries},
)
