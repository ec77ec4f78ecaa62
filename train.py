"""The same as `dotmo train`."""

import sys

from dotmo.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
