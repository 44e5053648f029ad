"""`python -m derain_training`, which is also how torchrun starts `derain-train`."""

import sys

from derain_training.cli import main

if __name__ == "__main__":
    sys.exit(main())
