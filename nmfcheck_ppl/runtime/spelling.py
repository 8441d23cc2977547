"""Messages name options and calls through this module, so each interface can use its own words."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Code(str):
    """A value that is written as it stands, such as a part of the result."""


class Call(NamedTuple):
    """A public function on the counts with this k or, with no k, on the result."""

    function: str
    k: Any
    options: Mapping[str, Any] = {}  # a value of ... is one that the user must fill in


class Spelling:
    """Python's. The command line has a subclass."""

    def option(self, name: str, value: Any) -> str:
        if value is None:
            return name
        if isinstance(value, str) and not isinstance(value, Code):
            return f"{name}={json.dumps(value, ensure_ascii=False)}"
        return f"{name}={'...' if value is ... else value}"

    def call(self, call: Call) -> str:
        options = (Spelling.option(self, *pair) for pair in call.options.items())
        first = "idata" if call.k is None else f"X, {call.k}"
        return f"nc.{call.function}({', '.join([first, *options])})"


SPELLING = ContextVar("spelling", default=Spelling())  # noqa: B039  (it has no state)


@contextmanager
def spelled(spelling: Spelling) -> Iterator[None]:
    """Messages that are made inside the block use this spelling."""
    before = SPELLING.set(spelling)
    try:
        yield
    finally:
        SPELLING.reset(before)


def option(name: str, value: Any = None) -> str:
    """An argument's name, with the value to give it if there is one."""
    return SPELLING.get().option(name, value)
