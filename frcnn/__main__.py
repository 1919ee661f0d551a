"""`python -m frcnn` is `frcnn`."""

from frcnn.cli import main

main()
