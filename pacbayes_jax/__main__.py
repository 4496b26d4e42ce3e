import sys

from pacbayes_jax.experiment.cli import main

sys.exit(main())
