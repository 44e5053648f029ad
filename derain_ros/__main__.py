"""`python -m derain_ros` is the `derain` command, for where its script is not on the PATH."""

import sys

from derain_ros.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
