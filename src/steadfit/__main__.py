"""`python -m steadfit` runs the command line."""

import sys

from steadfit.cli import main

sys.exit(main())
