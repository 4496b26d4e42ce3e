import sys

from pacbayes_jax._experiment.cli import main

sys.exit(main())
