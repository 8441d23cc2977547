"""What each command does. It returns text, the same facts for --json, and the files it wrote."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast

import nmfcheck_ppl as nc  # its names load on first use, so a command imports only what it needs

from ..advice.causes import diagnose
from ..checks.decision import USUAL_LEVEL
from ..data.counts import Counts
from ..fits.fit import Fit, topic_table
from ..fits.fitting import family_of
from ..reporting.exports import TABLES, write_table
from ..reporting.verdict import verdict
from ..results.inference_data import InferenceData, groups_of
from ..runtime.checkpoint import Checkpoint
from ..runtime.files import atomic_path
from ..runtime.spelling import Call, Spelling, spelled
from .flags import BOOTSTRAP, CHECKS, READING, Flags
from .outputs import RESULT, Written, as_json, check_folder, check_output, output_paths, write_files

Output = tuple[str, dict[str, Any], Written]


def run_command(args: Namespace) -> None:
    """Print the command's findings, even if one of its files could not be written."""
    if args.command == "report" and args.file.is_dir():
        args.file /= RESULT
    for path in output_paths(args):
        check_output(args, path)
    run = {"demo": _demo, "check": _check, "fit": _fit, "select-k": _select_k, "report": _report}
    text, facts, (files, failures) = run[args.command](args)
    if files:
        tables = [path for path in files if path.name in TABLES and path != args.out]
        text += f"\n\nWrote {' and '.join(str(path) for path in files if path not in tables)}"
        text += f"\nTables: {', '.join(path.name for path in tables)}" * bool(tables)
    print(as_json(facts | {"files": files}) if args.json else text)
    if failures:
        raise OSError(" ".join(failures))


def _demo(args: Namespace) -> Output:
    counts = _announce(nc.datasets.state_of_the_union(600), args)
    options: dict[str, Any] = {"seed": 0, "progress": not args.quiet}
    idata = nc.check(counts, 5, group_by="era", block="speech", **options)
    text, facts, written = _conclude(idata, args)
    # The advice is followed to its end. The files are those of the first, whole check.
    while call := _advised_call(idata):
        idata = getattr(nc, call.function)(counts, call.k, **call.options, **options)
        text += f"\n\n>>> {Spelling().call(call)}"
        if not _advised_call(idata) and "stability" not in groups_of(idata):
            idata = nc.resample(counts, block="speech", idata=idata, **options)
            text += '\n>>> nc.resample(X, block="speech", idata=idata)'
        text += f"\n\n{nc.summary(idata)}"
    return text, facts | {"conclusion": verdict(idata).conclusion}, written


def _advised_call(idata: InferenceData) -> Call | None:
    steps = (c.next_step[0] for c in diagnose(groups_of(idata), USUAL_LEVEL) if c.is_tried)
    return cast(Call | None, next(steps, None))


def _check(args: Namespace) -> Output:
    saved = args.fit and Fit.load(args.fit)
    counts, fixed = _announce(counts_of(args, saved), args), fixed_factors_of(args)
    _make_room_for(args.checkpoint)
    with _cluster(args.scheduler) as executor:
        idata = nc.check(
            counts, args.k, fit=saved, family=args.family, fixed_factors=fixed,
            adjust_for=args.adjust_for,
            posterior=not args.no_posterior, executor=executor, seed=args.seed,
            progress=not args.quiet, **_given(args, BOOTSTRAP, CHECKS),
        )  # fmt: skip
    return _conclude(idata, args)


def _fit(args: Namespace) -> Output:
    counts = _announce(counts_of(args), args)
    found = nc.fit(
        counts, args.k, family=args.family, fixed_factors=fixed_factors_of(args),
        adjust_for=args.adjust_for,
        n_starts=args.n_starts, seed=args.seed, progress=not args.quiet,
    )  # fmt: skip
    found.record["orientation"] = counts.orientation
    written = write_files(args, found.save)
    facts = {
        **_shape(counts),
        "family": found.family.name,
        "k": found.k,
        "deviance": found.deviance,
        "converged": found.converged,
        "seed": found.record["seed"],
        "topics": topic_table(found).rename(columns={"top terms": "top_terms"}),
    }
    return f"{found}\nRead as: {counts.orientation}", facts, written


def _select_k(args: Namespace) -> Output:
    counts = _announce(counts_of(args), args)
    _make_room_for(args.checkpoint)
    seed = Checkpoint(args.checkpoint).seed(args.seed)
    with _cluster(args.scheduler) as executor:
        table = nc.select_k(
            counts, args.ks, test=not args.no_test, executor=executor, seed=seed,
            progress=not args.quiet,
            **_given(args, ["family", "adjust_for", "checkpoint"], BOOTSTRAP),
        )  # fmt: skip

    def save(path: Path) -> None:
        with atomic_path(path) as scratch:
            table.assign(orientation=counts.orientation).to_csv(scratch)

    written = write_files(args, save)
    best = table["recommended"].idxmax()
    shown = table.drop(columns=["recommended", "note"], errors="ignore").dropna(axis=1, how="all")
    advice = f"Recommended: k = {best}, the smallest whose difference is within its difference_se."
    rows = shown.reset_index().to_string(
        index=False, formatters={"p_value": "{:.2g}".format}, float_format="{:,.2f}".format,
        na_rep="",
    )  # fmt: skip
    headline = table["note"][best] if "note" in table else advice
    facts = {**_shape(counts), "recommended": best, "seed": seed, "table": table}
    return f"{headline}\nRead as: {counts.orientation}\n\n{rows}", facts, written


def _report(args: Namespace) -> Output:
    idata = nc.load_result(args.file)
    text, facts = _verdict_output(idata, args.alpha)
    return text, facts, write_files(args, partial(nc.report, idata, alpha=args.alpha))


def _make_room_for(checkpoint: Path | None) -> None:
    if checkpoint:
        check_folder(checkpoint)
        checkpoint.parent.mkdir(parents=True, exist_ok=True)


def _announce(counts: Counts, args: Namespace) -> Counts:
    """Show how the file was read while there is still time to stop."""
    if not args.quiet:
        print(counts, file=sys.stderr)
    return counts


def _shape(counts: Counts) -> dict[str, Any]:
    n_docs, n_terms = counts.shape
    return {"n_docs": n_docs, "n_terms": n_terms, "orientation": counts.orientation}


def _conclude(idata: InferenceData, args: Namespace) -> Output:
    """The result is saved first, so that no failure in showing it can lose it."""
    writers = nc.save_result, nc.report, *[write_table] * len(TABLES)
    written = write_files(args, *(partial(write, idata) for write in writers))
    return *_verdict_output(idata), written


def _verdict_output(idata: InferenceData, alpha: float | None = None) -> tuple[str, dict[str, Any]]:
    """With no `alpha`, the level is the check's own."""
    found, groups = verdict(idata, alpha), groups_of(idata)
    facts = dict(vars(found))
    if "bootstrap" in groups:
        test = groups["bootstrap"].isel(statistic=0)
        names = ("statistic", "p_value", "z", "effect", "effect_lower", "effect_upper")
        facts |= {name: test[name].item() for name in names if name in test}
        facts |= {"seed": test.attrs["seed"]}
    if "stability" in groups:
        facts["error_ratio"] = groups["stability"]["error_ratio"].item()
        facts["topic_table"] = nc.topics(idata)
    if "documents" in groups:
        facts["orientation"] = groups["documents"].attrs["orientation"]
    return nc.summary(idata, alpha=alpha), facts


def _given(args: Namespace, *names: Iterable[str]) -> dict[str, Any]:
    """These options, where the user set them, so that the defaults stay the library's."""
    values = {name: vars(args)[name] for some in names for name in some}
    return {name: value for name, value in values.items() if value is not None}


def counts_of(args: Namespace, fit: Fit | None = None) -> Counts:
    support = family_of(args.family, fit).support
    return nc.read_counts(args.file, support=support, **_given(args, READING))


def fixed_factors_of(args: Namespace) -> Fit | Counts | None:
    path = args.fixed_factors
    if path is None:
        return None
    if path.suffix == ".nc":
        return Fit.load(path)
    options = {"decimal": args.decimal, "encoding": args.encoding}  # the rest describe the counts
    try:
        with spelled(Flags(Namespace(**options))):
            return nc.read_counts(
                path, orientation="terms-by-docs", support="non_negative", **options
            )
    except ValueError as error:
        raise ValueError(
            f"{error} (Only --decimal and --encoding apply to this file. For other options, read "
            "it with nc.read_counts() in Python.)"
        ) from error


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    """A Dask client, or None for this machine's own cores."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: pip install 'nmfcheck_ppl[cluster]'.") from error
    return Client(address, set_as_default=False)
