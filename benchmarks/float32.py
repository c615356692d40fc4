"""`volparts`, as it runs on a CPU without bfloat16. Its workers import this file too."""

import sys

from volparts.cli import main
from volparts.common import devices

devices.has_fast_bfloat16 = lambda device: False

if __name__ == "__main__":
    sys.exit(main())
