"""Detection on many images, as a Ray job. The arguments are those of `unidist detect`."""

import sys

from unidist.cli import main

if __name__ == "__main__":
    main(["detect", *sys.argv[1:]])
