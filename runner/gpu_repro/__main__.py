import sys

from gpu_repro.cli.main import main

sys.exit(main())
