"""The same as `frcnn ablate`."""

import sys

from frcnn.commands.cli import main

if __name__ == "__main__":
    main(["ablate", *sys.argv[1:]])
