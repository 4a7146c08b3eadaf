"""The export, with its proposed boxes, as a Ray job. The arguments are those of `unidist export`."""

import sys

from unidist.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
