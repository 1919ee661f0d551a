"""The same as `frcnn detect`."""

import sys

from frcnn.commands.cli import main

if __name__ == "__main__":
    main(["detect", *sys.argv[1:]])
