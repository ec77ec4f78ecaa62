"""The same as `dotmo evaluate`."""

import sys

from dotmo.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
