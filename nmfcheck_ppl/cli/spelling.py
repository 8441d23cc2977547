"""The library's messages name Python arguments and calls. Here they become flags and commands."""

import re
import shlex
from argparse import Namespace

from .parser import READING, flag

_PARTS = re.compile(
    r"""
      (?P<call> nc\.\w+\( (?:[^()]|\([^()]*\))* \) )
    | (?<!\w) '[^'\n]*' (?!\w)                              # a quoted label stays as it is
    | (?<![\w/.-]) (?P<name>[a-z_]+) (?: = (?P<value>"[^"]*"|\d+)? | (?![\w/-]|\.\w) )
    """,
    re.VERBOSE,
)
_CALL = re.compile(
    r"nc\.(?P<function>check|bootstrap|select_k)\(X, (?P<k>\d+|\[.*\])(?P<rest>.*)\)"
)
_FAMILY = re.compile(r', family=(?:"(\w+)"|nc\.NegativeBinomial\(by="(\w+)"\))')


def respell(text: str, args: Namespace) -> str:
    """Only what this command has a flag for is changed."""

    def replacement(match: re.Match[str]) -> str:
        if match["call"]:
            return _as_command(match["call"], args)
        if match["name"] not in vars(args) or not _names_an_argument(match):
            return match[0]
        value = f" {shlex.quote(match['value'].strip(chr(34)))}" if match["value"] else ""
        return flag(match["name"]) + value

    return _PARTS.sub(replacement, text)


def _names_an_argument(match: re.Match[str]) -> bool:
    """Words such as "terms" and "fit" are also plain English."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    return (
        "=" in match[0]
        or "_" in match[0]
        or before.rstrip().endswith(("Raise", "Give", "Lower"))
        or (not before and after.startswith((" must ", " is ", " says ")))
    )


def _as_command(call: str, args: Namespace) -> str:
    """The command that makes the same call on the same file, or the call if there is none."""
    parts = _CALL.fullmatch(call)
    if args.command != "check" or not parts:
        return call
    kept = [*READING, "family"]
    command = "select-k" if parts["function"] == "select_k" else "check"
    if command == "check":
        kept += ["fixed_factors", "group_by", "block"]
    options = {"k": re.sub(r"[][ ]", "", parts["k"])} | {name: vars(args)[name] for name in kept}
    rest = parts["rest"].removesuffix(", fixed_factors=...")
    if family := _FAMILY.fullmatch(rest):
        options["family"] = family[1] or f"negative_binomial:{family[2]}"
    elif rest:
        return call
    words = [w for name, v in options.items() if v is not None for w in (flag(name), str(v))]
    return shlex.join(["nmfcheck", command, str(args.file), *words])
