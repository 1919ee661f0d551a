"""Settings as `--set` spells them."""

from frcnn import Run
from frcnn.settings.config import load_config, parse_overrides


def configured(recipe="demo", overrides=()):
    return load_config(recipe, parse_overrides(overrides))


def opened(run, overrides=()):
    return Run(run).changed(parse_overrides(overrides))
