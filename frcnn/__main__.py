"""`python -m frcnn` is `frcnn`."""

from frcnn.commands.cli import main

main()
