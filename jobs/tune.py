"""The search for a detector's training settings, as a Ray job. The arguments are those of `unidist tune`."""

import sys

from unidist.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
