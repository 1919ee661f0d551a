"""What `prepare` makes of a recipe and a dataset."""

from collections.abc import Sequence
from typing import NamedTuple

from frcnn.custom_code.code import Code
from frcnn.data.manifest import Manifest
from frcnn.settings.config import Config
from frcnn.settings.fit import Decision


class Job(NamedTuple):
    """All that a run is to be made from. The run saves it, and everything later only reads it."""

    settings: Config  # with nothing left open but a precision of `auto`, which is the machine's to decide
    manifest: Manifest
    code: Code
    decisions: Sequence[Decision] = ()  # what the data decided


class Permissions(NamedTuple):
    """What the user has allowed for the training of a job."""

    trust_code: bool = False  # to import the code of somebody else's run, which `proposals.source` names
    overwrite: bool = False  # to replace the run in the folder
    accept_changes: bool = False  # to go on from its checkpoint with edited code
    eager: bool = False  # to run the hooks on real tensors, slowly, and without the checks that need a graph
