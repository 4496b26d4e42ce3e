"""The `pacbayes` command. Heavy imports wait until a command needs them, so that --help is instant."""

import logging
import sys

from pacbayes_jax import __version__
from pacbayes_jax._errors import InputError, RunError

_HELP = """\
Train a probabilistic network, and prove an upper bound on its error.

Usage:
  pacbayes train --config=CONFIG --workdir=DIR [--config.FIELD=VALUE ...]

  --config          quickstart, mnist, binary_mnist, or the path of a .py file; each may end in :ARGUMENT
  --workdir         the run's folder; the same command resumes a stopped run, or prints a finished one
  --config.FIELD    overrides one field (see docs/config.md)

Examples:
  pacbayes train --config=quickstart --workdir=runs/quickstart
  pacbayes train --config=mnist --workdir=runs/laplace --config.objective=pb_lambda --config.noise=laplace

Exit status: 0 success, 2 bad input, 1 any other failure."""


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    if {"-h", "--help", "--helpshort", "--helpfull"} & set(arguments):
        print(_HELP)
        return 0
    if arguments == ["--version"]:
        print(__version__)
        return 0

    _log_to_stderr()
    try:
        if arguments[:1] != ["train"]:
            problem = f"Unknown command {arguments[0]!r}" if arguments else "No command"
            raise InputError(f"{problem}. The command is train; see pacbayes --help.")
        print(_train(arguments[1:]))
    except (InputError, RunError) as error:
        print(f"pacbayes: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("pacbayes: Stopped. Run the same command to resume.", file=sys.stderr)
        return 1
    return 0


def _train(arguments: list[str]) -> str:
    from pacbayes_jax._experiment.flags import parse_train_flags
    from pacbayes_jax._experiment.run import train
    from pacbayes_jax._experiment.summary import summary

    config, workdir = parse_train_flags(arguments)
    return f"{summary(train(config, workdir))}\n\nResults are in {workdir}"


def _log_to_stderr() -> None:
    """Our own messages only: Orbax and JAX log a great deal at the same level."""
    logger = logging.getLogger("pacbayes_jax")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
