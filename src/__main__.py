"""This module makes `python -m oarlock` the same as the `oarlock` command."""

import sys

# Python puts the current folder first on the path, and that may be anyone's project.
if not sys.flags.safe_path:
    del sys.path[0]

from .cli import main

main()
