"""One distribution with two import packages: `frcnn`, and `proposal` from lib/."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["frcnn*"]), "frcnn.experiments", *find_packages("lib")],
    package_dir={"frcnn": "frcnn", "frcnn.experiments": "experiments", "proposal": "lib/proposal"},
    package_data={"frcnn": ["py.typed"], "frcnn.experiments": ["*.yaml"], "proposal": ["py.typed"]},
)
