import sys

from gpu_repro.cli import main

sys.exit(main())
