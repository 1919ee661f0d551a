"""The same as `frcnn train`."""

import sys

from frcnn.commands.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
