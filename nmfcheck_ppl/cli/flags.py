"""The commands and their flags, and the library's options and calls spelled as those.

A flag has the name of the library's argument.
"""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from ..runtime.spelling import Call, Code, Spelling

Options = dict[str, dict[str, Any]]
_LONGEST_RANGE = 10_000  # of k: a longer one is a slip, and listing it could fill the memory
_COMMAND_OF = {"check": "check", "bootstrap": "check", "select_k": "select-k"}
# The switch that sets an argument to False, and the function that has no such step at all.
_SKIPS = {"--no-posterior": ("posterior", "bootstrap"), "--no-test": ("test", None)}


def _value(metavar: str, text: str, kind: Any = str) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, "type": kind}


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _numbers(text: str) -> Sequence[int]:
    """The numbers in "2-6,8,10"."""
    try:
        ranges = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        ranges = []
    if not ranges or not all(0 <= ends[-1] - ends[0] < _LONGEST_RANGE for ends in ranges):
        raise argparse.ArgumentTypeError(f"expected numbers such as 2-6,8,10, not {text!r}")
    return [k for ends in ranges for k in range(ends[0], ends[-1] + 1)]


READING: Options = {
    "format": _value("NAME", "wide, long, mtx, numpy, 10x, h5ad, uci or ldac"),
    "orientation": _value("WAY", "docs-by-terms (the usual way) or terms-by-docs"),
    "metadata": _value("FILE", "a table about the documents, joined by label", _path),
    "metadata_columns": _value("A,B", "columns of FILE that hold no counts, or '' for none"),
    "docs": _value("FILE", "the documents' labels, one a line", _path),
    "terms": _value("FILE", "the terms' labels, one a line", _path),
    "layer": _value("NAME", "the layer of an .h5ad, or the array of an .npz"),
    "genome": _value("NAME", "the 10x genome to keep"),
    "feature_type": _value("NAME", "the 10x features to keep, or all (default: Gene Expression)"),
    "columns": _value("DOC,TERM,COUNT", "a long table's columns"),
    "header": _value("yes|no", "whether the first row holds labels"),
    "row_labels": _value("yes|no", "whether the first column holds labels"),
    "sheet": _value("NAME", "the worksheet"),
    "sep": _value("CHAR", "the separator"),
    "decimal": _value("CHAR", "the decimal mark"),
    "blank": _value("NUMBER", "what blank cells stand for"),
    "encoding": _value("NAME", "of text files (default: UTF-8)"),
}
_FAMILY: Options = {
    "family": _value(
        "NAME",
        "poisson (the default), auto, multinomial, bursty, negative_binomial, "
        "negative_binomial:term, gaussian, gamma or tweedie:POWER",
    ),
    "adjust_for": _value("COLUMN", "batches or other groups, which get a multiplier for each term"),
}
_MODEL: Options = {
    "k": _value("K", "the number of topics, fixed ones included", int),
    **_FAMILY,
    "fixed_factors": _value("FILE", "topics to hold fixed: terms x topics, or a saved fit", _path),
}
_ALPHA: Options = {"alpha": _value("LEVEL", "the level of the verdict (default: 0.05)", float)}
BOOTSTRAP: Options = {
    "n_outer": _value("N", "replicates of the fit (default: 199)", int),
    "n_inner": _value("N", "replicates of each replicate (default: 1)", int),
    "method": _value("NAME", "bias_corrected (the default), prepivot or seto2017"),
}
CHECKS: Options = {
    **_ALPHA,
    "group_by": _value("COLUMN", "also test whether these groups use the topics differently"),
    "block": _value("COLUMN", "the clusters that documents come in, such as donors"),
    "chains": _value("N", "posterior chains (default: 4)", int),
    "draws": _value("N", "posterior draws for each chain (default: until they mix)", int),
    "warmup": _value("N", "warm-up draws for each chain", int),
    "checkpoint": _value("FILE", "save the bootstrap's progress here, and resume from it", _path),
}
_NO_POSTERIOR: Options = {"no_posterior": _switch("run the bootstrap only")}
_SEED: Options = {"seed": _value("N", "one seed gives one result", int)}
_CLUSTER: Options = {"scheduler": _value("ADDRESS", "run the replicates on this Dask cluster")}
_OUTPUT: Options = {
    "force": _switch("replace existing output files"),
    "json": _switch("print JSON in place of text"),
    "quiet": _switch("show no progress"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nmfcheck: error: {message} (see {self.prog} --help)\n")


def flag(name: str) -> str:
    return "-k" if name in ("k", "ks") else f"--{name.replace('_', '-')}"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="nmfcheck", description="Does this topic model fit these counts, and if not, why?"
    )
    parser.add_argument("--version", action="version", version=f"nmfcheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str, file: str | None, out: dict[str, Any], options: Options) -> None:
        # Without abbreviations, a new flag cannot break a script.
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if file:
            command.add_argument("file", **_value("FILE", file, _path))
        for option, settings in (options | {"out": out} | _OUTPUT).items():
            command.add_argument(flag(option), dest=option, **settings)
        if file is counts:
            group = command.add_argument_group("reading FILE (most files need none of these)")
            for option, settings in READING.items():
                group.add_argument(flag(option), **settings)

    counts = "the counts: a table, .mtx, .npz, .h5ad, a 10x folder or .h5, UCI or LDA-C"
    folder = _value("DIR", "write result.nc and report.html here", _path)
    saved_fit = {"fit": _value("FILE", "a saved fit to check, in place of -k", _path)}
    add("demo", "check a model of 600 State of the Union passages", None, folder, {})
    add(
        "check", "fit a model, and test whether it fits the counts", counts, folder,
        _MODEL | saved_fit | BOOTSTRAP | CHECKS | _NO_POSTERIOR | _CLUSTER | _SEED,
    )  # fmt: skip
    add(
        "fit", "fit a model, and show its topics", counts,
        _value("FILE", "save the fit as netCDF", _path),
        _MODEL | {"n_starts": _value("N", "starts to race", int)} | _SEED,
    )  # fmt: skip
    ks = _value("LIST", "the numbers of topics, such as 2-6,8,10", _numbers) | {"required": True}
    add(
        "select-k", "compare numbers of topics, and recommend one", counts,
        _value("FILE", "save the table as CSV", _path),
        {"ks": ks, **_FAMILY, "no_test": _switch("skip the bootstraps"), **BOOTSTRAP}
        | {"checkpoint": CHECKS["checkpoint"]} | _CLUSTER | _SEED,
    )  # fmt: skip
    add(
        "report", "write the HTML report of a saved result", "a result.nc, or its folder",
        _value("FILE", "the page (default: report.html beside the result)", _path),
        {"alpha": _value("LEVEL", "the level of the verdict (default: the check's)", float)},
    )  # fmt: skip
    return parser.parse_args(argv)


@dataclass(frozen=True)
class Flags(Spelling):
    """What this command has no flag for keeps Python's spelling."""

    args: argparse.Namespace

    def option(self, name: str, value: Any) -> str:
        if name not in vars(self.args):
            return super().option(name, value)
        return flag(name) if value in (None, ...) else f"{flag(name)} {shlex.quote(str(value))}"

    def call(self, call: Call) -> str:
        """The command that makes the same call on the same file."""
        command, given = _COMMAND_OF.get(call.function), vars(self.args)
        kept = [*READING, "family", "adjust_for", *BOOTSTRAP, "seed"]
        if command == "check":
            kept += ["fixed_factors", *(name for name in CHECKS if name != "checkpoint")]
        own = {n: v for n, v in call.options.items() if v is not ... and not isinstance(v, Code)}
        unknown = [name for name in call.options if name not in own and given.get(name) is None]
        if self.args.command != "check" or command is None or call.k == "k" or unknown:
            return super().call(call)
        options = {"k": ",".join(map(str, call.k)) if command == "select-k" else call.k}
        options |= {name: given[name] for name in kept} | own
        skips = [not options.pop(name, call.function != by) for name, by in _SKIPS.values()]
        words = [w for name, v in options.items() if v is not None for w in (flag(name), str(v))]
        words += [switch for switch, is_on in zip(_SKIPS, skips, strict=True) if is_on]
        return shlex.join(["nmfcheck", command, str(self.args.file), *words])
