import sys

from pacbayes_jax._cli.main import main

sys.exit(main())
