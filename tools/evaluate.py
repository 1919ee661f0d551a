"""The same as `frcnn evaluate`."""

import sys

from frcnn.commands.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
