import sys

from rlds_dataset_mod.cli.main import main

sys.exit(main())
