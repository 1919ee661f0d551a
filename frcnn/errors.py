"""The one exception that the command line turns into a short message."""


class InputError(ValueError):
    """Something that the user gave is wrong. The message names it, and the cause."""
