"""Whether the code that a run names may be imported.

A run that names custom code is signed with a key that only its maker has. Anybody else must say that they
trust it, because importing a module runs it, and a run's settings could name any module on the path.
"""

import hmac
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from platformdirs import user_config_path

from frcnn.custom_code.modules import SHIPPED
from frcnn.errors import InputError
from frcnn.runs.inputs import Inputs
from frcnn.settings.config import Config

if TYPE_CHECKING:
    from frcnn.runs.run import Run

_SHIPPED_VARIANT = re.compile(rf"{re.escape(SHIPPED)}\.variants:[A-Za-z]\w*")


def require_consent(run: "Run", paths: Iterable[str], trust_code: bool) -> None:
    """`paths` are the names from the run's own settings that are about to be imported."""
    strange = [path for path in paths if not _SHIPPED_VARIANT.fullmatch(path)]
    if trust_code or not strange:
        return
    if run.signature is None or run.signature != signature(run.trained_with, run.inputs):
        raise InputError(
            f"{run} would import and run {', '.join(strange)}, and nothing shows that you made it with that "
            "code. If you trust it, add --trust-code (in Python, trust_code=True)"
        )


def signature(settings: Config, inputs: Inputs, create_key: bool = False) -> str | None:
    """None for settings that name no code, and where there is no key."""
    key = _key(create_key) if settings.custom_code else None
    options = [
        settings.method.options,
        settings.gradient.options,
        *(each.options for each in settings.train.callbacks),
    ]
    signed = json.dumps([settings.custom_code, options, inputs.code], sort_keys=True)
    return hmac.new(key, signed.encode(), "sha256").hexdigest() if key else None


def _key(create: bool) -> bytes | None:
    path = user_config_path("frcnn") / "signing_key"
    if create and not path.exists():
        with suppress(OSError):  # another process was first, or the home folder is read-only
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file:  # for its owner alone
                file.write(secrets.token_bytes(32))
                os.link(file.name, path)
    try:
        return path.read_bytes()
    except OSError:
        return None
