"""From flags to the library's arguments: files are read, and a cluster is joined."""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..data.counts import Counts
from ..data.readers.read import read_counts
from ..fits.fit import Fit
from ..fits.fitting import family_of
from ..runtime.spelling import spelled
from .flags import Flags
from .parser import READING


def given(args: Namespace, *names: Iterable[str]) -> dict[str, Any]:
    """These options, where the user set them, so that the defaults stay the library's."""
    values = {name: vars(args)[name] for some in names for name in some}
    return {name: value for name, value in values.items() if value is not None}


def counts_of(args: Namespace, fit: Fit | None = None) -> Counts:
    support = family_of(args.family, fit).support
    return read_counts(args.file, support=support, **given(args, READING))


def fixed_factors_of(args: Namespace) -> Fit | Counts | None:
    path = args.fixed_factors
    if path is None:
        return None
    if path.suffix == ".nc":
        return Fit.load(path)
    options = {"decimal": args.decimal, "encoding": args.encoding}  # the rest describe the counts
    try:
        with spelled(Flags(Namespace(**options))):
            return read_counts(path, orientation="terms-by-docs", support="non_negative", **options)
    except ValueError as error:
        raise ValueError(
            f"{error} (Only --decimal and --encoding apply to this file. For other options, read "
            "it with nc.read_counts() in Python.)"
        ) from error


def cluster(address: str | None) -> AbstractContextManager[Any]:
    """A Dask client, or None for this machine's own cores."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: pip install 'nmfcheck_ppl[cluster]'.") from error
    return Client(address, set_as_default=False)
