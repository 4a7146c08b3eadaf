"""Trying out a cluster, as a Ray job. The arguments are those of `unidist doctor`."""

import sys

from unidist.cli import main

if __name__ == "__main__":
    main(["doctor", *sys.argv[1:]])
