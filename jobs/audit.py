"""Proposed boxes and likely wrong labels, as a Ray job. The arguments are those of `unidist audit`."""

import sys

from unidist.cli import main

if __name__ == "__main__":
    main(["audit", *sys.argv[1:]])
