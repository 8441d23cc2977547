"""The library's options and calls, spelled as flags and commands."""

import shlex
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from ..runtime.spelling import Call, Spelling
from .parser import READING, flag

_COMMAND_OF = {"check": "check", "bootstrap": "check", "select_k": "select-k"}


@dataclass(frozen=True)
class Flags(Spelling):
    """What this command has no flag for keeps Python's spelling."""

    args: Namespace

    def option(self, name: str, value: Any) -> str:
        if name not in vars(self.args):
            return super().option(name, value)
        return flag(name) if value in (None, ...) else f"{flag(name)} {shlex.quote(str(value))}"

    def call(self, call: Call) -> str:
        """The command that makes the same call on the same file."""
        command, given = _COMMAND_OF.get(call.function), vars(self.args)
        kept = [*READING, "family", *["fixed_factors", "group_by", "block"] * (command == "check")]
        unknown = [n for n, v in call.options.items() if v is ... and given.get(n) is None]
        if self.args.command != "check" or command is None or call.k == "k" or unknown:
            return super().call(call)
        options = {"k": ",".join(map(str, call.k)) if command == "select-k" else call.k}
        options |= {name: given[name] for name in kept}
        options |= {name: value for name, value in call.options.items() if value is not ...}
        words = [w for name, v in options.items() if v is not None for w in (flag(name), str(v))]
        return shlex.join(["nmfcheck", command, str(self.args.file), *words])
