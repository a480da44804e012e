"""`python -m fedquic_flower` is `fedquic`."""

import sys

from fedquic_flower.cli.main import main

sys.exit(main())
