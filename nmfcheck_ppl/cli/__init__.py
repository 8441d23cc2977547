"""The `nmfcheck` command."""

import io
import sys
import warnings
from collections.abc import Sequence

from ..runtime.spelling import spelled
from .flags import Flags, parse

_USERS_ERRORS = (ValueError, OSError, ImportError, FloatingPointError, MemoryError)
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run `nmfcheck`, and return its exit status. A rejected model is a success."""
    args = parse(argv)

    def tell(kind: str, message: object) -> None:
        line = " ".join(str(message).split()) or type(message).__name__
        print(f"nmfcheck: {kind}: {line}", file=sys.stderr)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in any script
    try:
        with spelled(Flags(args)), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            from .commands import run_command  # only now, so that --help does not wait for NumPy

            run_command(args)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except _USERS_ERRORS as error:
        tell("error", error)
        return 1
    return 0
