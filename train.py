"""The same as `volparts train`."""

import sys

from volparts.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
