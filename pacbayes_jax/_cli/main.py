"""The `pacbayes` command. Heavy imports wait until a command needs them, so that --help is instant."""

import contextlib
import functools
import gc
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from pacbayes_jax._base.allocator import keep_scratch_memory
from pacbayes_jax._base.errors import InputError, RunError
from pacbayes_jax._base.out_of_memory import is_out_of_memory
from pacbayes_jax._base.version import __version__
from pacbayes_jax._cli.compiled_code import keep_compiled_code, mends_cache
from pacbayes_jax._cli.interrupts import STOPPED, never_lose_interrupts
from pacbayes_jax._cli.usage import usage


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    if {"-h", "--help", "--helpshort", "--helpfull"} & set(arguments):
        return _printed(usage(arguments[0]))
    if arguments == ["--version"]:
        return _printed(__version__)

    if argv is None:  # The process is the command's own.
        never_lose_interrupts()
        gc.set_threshold(20_000)  # At the usual 700, the collector takes a fifth of the imports' time.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # An encoder may need the GPU first.
    keep_compiled_code()
    # A program that has imported JAX owns its process. Other commands' memory is planned more tightly.
    if arguments[:1] == ["train"] and "jax" not in sys.modules:
        keep_scratch_memory()
    try:
        commands: dict[str, Callable[[list[str]], str]] = {
            "train": functools.partial(_single, "weights"),
            "gp": functools.partial(_single, "functions"),
            "sweep": _sweep,
            "certify": _certify,
            "report": _report,
            "verify": _verify,
            "predict": _predict,
            "export": _export,
            "selftest": _selftest,
        }
        if not arguments or arguments[0] not in commands:
            problem = f"Unknown command {arguments[0]!r}" if arguments else "No command"
            raise InputError(f"{problem}. The commands are {', '.join(commands)}; see pacbayes --help.")
        with _logging_to_stderr(), warnings.catch_warnings():
            warnings.filterwarnings("always", "Error (reading|writing) persistent compilation cache")
            warnings.showwarning = lambda message, *_: _show_warning(str(message))
            output = commands[arguments[0]](arguments[1:])
    except (InputError, RunError, OSError, MemoryError) as error:
        _complain(str(error) or "Out of memory.")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _complain(STOPPED)
        return 1
    except (RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        cure = "Lower the batch size or the network's size, or free the device"
        _complain(f"The device ran out of memory. {cure}. {str(error).splitlines()[0]}")
        return 1
    return _printed(output)


def _show_warning(message: str) -> None:
    if not mends_cache(message):  # A cache entry that cannot be read or written costs only time.
        _complain(f"warning: {message}")


def _printed(text: str) -> int:
    try:
        print(text, flush=True)
    except (OSError, UnicodeEncodeError) as error:
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` has simply seen enough.
            _complain(f"Cannot write the output: {error}. It is incomplete; send it somewhere else.")
        _abandon(sys.stdout)
        return 1
    return 0


def _complain(message: str) -> None:
    try:
        print(f"pacbayes: {message}", file=sys.stderr, flush=True)
    except OSError:
        _abandon(sys.stderr)


def _abandon(stream: TextIO) -> None:
    """Or Python would try to write the stream's buffer again as it exits, and fail aloud."""
    with contextlib.suppress(OSError):
        stream.close()


def _single(space: str, arguments: list[str]) -> str:
    from pacbayes_jax._cli.flags import parse_run_flags
    from pacbayes_jax._methods.summary import summary
    from pacbayes_jax._runs import single
    from pacbayes_jax._runs.config.fields import pinned
    from pacbayes_jax._runs.config.spec import Spec
    from pacbayes_jax._runs.sweep.correction import corrected

    config, workdir, is_dry, is_print_only = parse_run_flags(arguments, space)
    if is_print_only:
        return _as_stored(workdir)
    spec = Spec(pinned(config))
    if is_dry:
        from pacbayes_jax._methods import encoding
        from pacbayes_jax._runs.sweep.runner import dry_run_alone

        with encoding.rehearsal() as of_features:
            needs = dry_run_alone(spec, workdir)
        return "\n".join([needs, *of_features])
    return f"{summary(corrected(workdir, single.run(spec, workdir)))}\n\nResults are in {workdir}"


def _sweep(arguments: list[str]) -> str:
    from pacbayes_jax._cli.flags import parse_sweep_flags
    from pacbayes_jax._methods import encoding
    from pacbayes_jax._report.files import write_report
    from pacbayes_jax._report.printout import sweep_summary
    from pacbayes_jax._runs.sweep.plan import make_plan
    from pacbayes_jax._runs.sweep.runner import dry_run, require_a_result, run_sweep

    flags = parse_sweep_flags(arguments)
    if flags.is_print_only:
        return _as_stored(flags.workdir)
    plan = make_plan(flags.config, flags.grid)
    if flags.dry_run:
        with encoding.rehearsal() as of_features:
            needs = dry_run(plan, flags.workdir, flags.scheduler)
        return "\n".join([needs, *of_features])
    entries = run_sweep(plan, flags.workdir, flags.scheduler)
    write_report(flags.workdir, entries, plan.cells)
    require_a_result(entries)
    return f"{sweep_summary(entries, plan.cells)}\n\nResults and report/ are in {flags.workdir}"


def _certify(arguments: list[str]) -> str:
    from pacbayes_jax._cli.certify import certify

    return certify(arguments)


def _as_stored(workdir: Path) -> str:
    from pacbayes_jax._report.files import read_runs
    from pacbayes_jax._report.printout import sweep_summary
    from pacbayes_jax._runs.sweep.runner import require_a_result

    entries, cells = read_runs(workdir)
    require_a_result(entries)
    return f"{sweep_summary(entries, cells)}\n\nResults are in {workdir}"


def _report(arguments: list[str]) -> str:
    from pacbayes_jax._cli.flags import parse_flags
    from pacbayes_jax._report.files import read_runs, write_report
    from pacbayes_jax._report.printout import sweep_summary

    workdir, _ = parse_flags(arguments)
    entries, cells = read_runs(workdir)
    names = write_report(workdir, entries, cells)
    return f"{sweep_summary(entries, cells)}\n\nWrote to {workdir / 'report'}: {', '.join(names)}"


def _verify(arguments: list[str]) -> str:
    from pacbayes_jax._cli.flags import parse_verify_flags
    from pacbayes_jax._runs.verify import verify

    return verify(*parse_verify_flags(arguments))


def _predict(arguments: list[str]) -> str:
    from pacbayes_jax._cli.flags import parse_predict_flags
    from pacbayes_jax._cli.predict import predict

    gc.freeze()  # Or taking the libraries apart at the exit would outlast the prediction.
    return predict(parse_predict_flags(arguments))


def _export(arguments: list[str]) -> str:
    from pacbayes_jax._api.export import export
    from pacbayes_jax._cli.flags import parse_export_flags
    from pacbayes_jax._runs.opening import trained_run

    workdir, output, takes_encoded, supplied = parse_export_flags(arguments)
    return export(trained_run(workdir, supplied, "Exporting"), output, takes_encoded)


def _selftest(arguments: list[str]) -> str:
    from pacbayes_jax._selftest.run import selftest

    if arguments:
        raise InputError(f"Unexpected argument {arguments[0]!r}. pacbayes selftest takes none.")
    logging.getLogger("pacbayes_jax").setLevel(logging.WARNING)  # Its small runs are of no interest.
    return selftest(functools.partial(print, flush=True))


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Shows our own messages only, since Orbax and JAX log a great deal at the same level."""
    logger = logging.getLogger("pacbayes_jax")
    handlers, level, propagate = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:  # A program that runs the command in its own process keeps its own logging.
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
