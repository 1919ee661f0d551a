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
from collections.abc import Mapping
from contextlib import suppress

from platformdirs import user_config_path

from frcnn.custom_code.modules import SHIPPED
from frcnn.settings.config import Config

SHIPPED_VARIANT = re.compile(rf"{re.escape(SHIPPED)}\.variants:[A-Za-z]\w*")  # which needs no consent


def signature(settings: Config, digests: Mapping[str, str], create_key: bool = False) -> str | None:
    """A signature of the code's names, options and `digests`.

    None if no code is named, and where there is no key.
    """
    key = _key(create_key) if settings.custom_code else None
    options = [
        settings.method.options,
        settings.gradient.options,
        *(each.options for each in settings.train.callbacks),
        *(each.options for each in settings.train.augment),
        *filter(None, [settings.train.optimizer_options]),
    ]
    signed = json.dumps([settings.custom_code, options, digests], sort_keys=True)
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
