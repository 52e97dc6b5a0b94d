"""Parse the command line, run one subcommand, and end bad input or Ctrl-C with one message and no traceback."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import logging
import os
import re
import shlex
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack

from bci_mtml import __version__
from bci_mtml.cli.signs_of_life import showing_life
from bci_mtml.utils.background import wait_for_background
from bci_mtml.utils.errors import InputError
from bci_mtml.utils.limits import is_at_process_limit

_KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")
_CLEAN_UP_SECONDS = 3
# Each module has `add_arguments(parser)` and `run(args)`, and is imported only when its command is asked for.
COMMANDS = {
    "evaluate": "compare methods on a data set; write results.csv and report.html",
    "fit": "learn a decoder from a cohort",
    "calibrate": "add one new subject to a cohort's decoder",
    "predict": "write a decoder's predictions as CSV",
    "export": "write a decoder's shared part, with no trial and no subject's name",
    "inspect": "describe a data set or a model; with --report, check that scores come from the motor cortex",
    "stream": "decode an amplifier's signal, and send the commands on",
    "live": "open a page with a signal check, cues, feedback and free control, and record",
    "replay": "play a recording as an LSL stream",
    "reproduce": "repeat the table without calibration, or the paper's figures, on the data at hand",
}
_NO_ROOM_TO_START = "Out of memory while loading the libraries. Raise the limit of the process (ulimit -v, ulimit -d)."
_OUT_OF_MEMORY = (
    "Out of memory{}. Use fewer --subjects or --channels, a lower --resample or fewer --jobs, "
    "or raise the limit of the process (ulimit) or its container."
)


def with_flags(message: str) -> str:
    """Messages name a setting as Python callers write it, such as `train_ratio=`. The command shows its flag."""

    def flag(match: re.Match[str]) -> str:
        value = "" if match[2] == "True" else match[2] if " " in match[2] else match[2].strip("'")
        return f"--{match[1].replace('_', '-')} {value}".rstrip()

    return _KEYWORD.sub(flag, message)


class _FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


class Interrupts:
    """The first Ctrl-C raises `KeyboardInterrupt`, and the next ones let the clean-up finish.

    If that takes over three seconds, another ends the process at once. A caller's process is left alone.
    """

    def __init__(self, is_main_program: bool) -> None:
        self._disarmed_at: float | None = None
        self._is_main_program = is_main_program
        if is_main_program and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._handle)
            atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)  # Python drops its handlers as it shuts down

    def disarm(self) -> None:
        """From now on, nothing would catch a `KeyboardInterrupt`."""
        self._disarmed_at = self._disarmed_at or time.monotonic()

    def leave(self, code: int) -> int:
        """Python would wait for a background fit or download whose result nobody wants any more."""
        self.disarm()
        if self._is_main_program and not wait_for_background(_CLEAN_UP_SECONDS):
            sys.stdout.flush()
            os._exit(code)
        return code

    def _handle(self, *_: object) -> None:
        if self._disarmed_at is None:
            self.disarm()
            raise KeyboardInterrupt
        if time.monotonic() - self._disarmed_at > _CLEAN_UP_SECONDS:
            os._exit(130)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 1 if a method failed, 2 on bad input and 130 on Ctrl-C."""
    interrupts = Interrupts(is_main_program=argv is None)
    if argv is None:
        _spare_collections()
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # idle threads would spin on the cores that ours need
    words = list(sys.argv[1:] if argv is None else argv)
    logger = logging.getLogger("bci_mtml")
    handler = logging.StreamHandler()
    handler.setFormatter(_FlagFormatter())
    logger.addHandler(handler)
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the output's encoding lacks must not stop the work
            sys.stdout.reconfigure(errors="backslashreplace")
        with ExitStack() as stack:
            if argv is None:
                stack.callback(handler.setStream, sys.stderr)
                stack.enter_context(showing_life())
                handler.setStream(sys.stderr)
            from bci_mtml.utils.files import protecting_inputs  # loads NumPy, which Ctrl-C may interrupt

            args = _parser(words[0] if words else "").parse_args(words)
            args.command_line = shlex.join(["bci-mtml", *words])
            stack.enter_context(warnings.catch_warnings())
            stack.enter_context(protecting_inputs())
            if getattr(args, "no_cache", False):  # for cohorts too, which are read far from the options
                from bci_mtml.datasets.cache import without_cache

                stack.enter_context(without_cache())
            warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
            return args.run(args) or 0
    except (InputError, OSError, MemoryError) as error:
        print(f"bci-mtml: error: {_message(error)}", file=sys.stderr)
        return interrupts.leave(2)
    except (ImportError, SystemError):  # how a library fails that finds no room to load
        if not is_at_process_limit():
            raise
        print(f"bci-mtml: error: {_NO_ROOM_TO_START}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        interrupts.disarm()
        print("Interrupted.", file=sys.stderr)
        return interrupts.leave(130)
    finally:
        interrupts.disarm()
        logger.removeHandler(handler)
        logger.setLevel(level)


def _spare_collections() -> None:
    """Searching the libraries' objects for garbage, as they load and again on leaving, is a quarter of a short run."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)  # full collections still come in a long run
    atexit.register(gc.freeze)


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return _OUT_OF_MEMORY.format(f" ({error})" if str(error) else "")
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return with_flags(str(error))


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bci-mtml", description="Motor-imagery EEG decoding with short calibration.")
    parser.add_argument("--version", action="version", version=f"bci-mtml {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"bci_mtml.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
