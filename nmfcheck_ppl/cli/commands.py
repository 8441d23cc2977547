"""What each command does. It returns text, the same facts for --json, and the files it wrote."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nmfcheck_ppl as nc  # its names load on first use, so a command imports only what it needs

from ..data.counts import Counts
from ..fits.display import topic_table
from ..reporting.verdict import verdict
from ..results.inference_data import InferenceData, groups_of
from ..results.netcdf import netcdf_file
from ..runtime.files import atomic_path
from ..runtime.seeds import as_seed
from .inputs import cluster, counts_of, fixed_factors_of, given
from .outputs import Written, as_json, check_folder, check_outputs, write_files
from .parser import BOOTSTRAP, CHECKS

Output = tuple[str, dict[str, Any], Written]
RESULT, REPORT = "result.nc", "report.html"


def run_command(args: Namespace) -> None:
    """Print the command's findings, even if one of its files could not be written."""
    text, facts, (files, failures) = _COMMANDS[args.command](args)
    if files:
        text += f"\n\nWrote {' and '.join(map(str, files))}"
    print(as_json(facts | {"files": files}) if args.json else text)
    if failures:
        raise OSError(" ".join(failures))


def _demo(args: Namespace) -> Output:
    check_outputs(args, *_result_files(args))
    counts = _announce(nc.datasets.state_of_the_union(600), args)
    idata = nc.check(counts, 5, group_by="era", block="speech", seed=0, progress=not args.quiet)
    return _conclude(idata, args)


def _check(args: Namespace) -> Output:
    check_outputs(args, *_result_files(args))
    saved = args.fit and nc.Fit.load(args.fit)
    counts, fixed = _announce(counts_of(args, saved), args), fixed_factors_of(args)
    if args.checkpoint:
        check_folder(args.checkpoint)
        args.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with cluster(args.scheduler) as executor:
        idata = nc.check(
            counts, args.k, fit=saved, family=args.family, fixed_factors=fixed,
            posterior=not args.no_posterior, executor=executor, seed=args.seed,
            progress=not args.quiet, **given(args, BOOTSTRAP, CHECKS),
        )  # fmt: skip
    return _conclude(idata, args)


def _fit(args: Namespace) -> Output:
    files = [args.out] if args.out else []
    check_outputs(args, *files)
    counts = _announce(counts_of(args), args)
    found = nc.fit(
        counts, args.k, family=args.family, fixed_factors=fixed_factors_of(args),
        n_starts=args.n_starts, seed=args.seed, progress=not args.quiet,
    )  # fmt: skip
    found.record["orientation"] = counts.orientation
    written = write_files(args, dict.fromkeys(files, found.save))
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
    files = [args.out] if args.out else []
    check_outputs(args, *files)
    counts, seed = _announce(counts_of(args), args), as_seed(args.seed)
    with cluster(args.scheduler) as executor:
        table = nc.select_k(
            counts, args.ks, test=not args.no_test, executor=executor, seed=seed,
            progress=not args.quiet, **given(args, ["family"], BOOTSTRAP),
        )  # fmt: skip

    def save(path: Path) -> None:
        with atomic_path(path) as scratch:
            table.assign(orientation=counts.orientation).to_csv(scratch)

    written = write_files(args, dict.fromkeys(files, save))
    best = table["recommended"].idxmax()
    shown = (
        table.drop(columns=["recommended", "note"], errors="ignore")
        .dropna(axis="columns", how="all")
        .reset_index()
    )
    lines = [
        table["note"][best]
        if "note" in table
        else f"Recommended: k = {best}, the smallest within one standard error of the best.",
        f"Read as: {counts.orientation}\n",
        shown.to_string(
            index=False,
            formatters={"p_value": "{:.2g}".format},
            float_format="{:,.2f}".format,
            na_rep="",
        ),
    ]
    facts = {**_shape(counts), "recommended": best, "seed": seed, "table": table}
    return "\n".join(lines), facts, written


def _report(args: Namespace) -> Output:
    args.file = args.file / RESULT if args.file.is_dir() else args.file
    page = args.out or netcdf_file(args.file).with_name(REPORT)
    check_outputs(args, page)
    idata = nc.load_result(args.file)
    text, facts = _verdict_output(idata, args)
    return text, facts, write_files(args, {page: partial(_write_page, idata, args)})


def _announce(counts: Counts, args: Namespace) -> Counts:
    """Show how the file was read while there is still time to stop."""
    if not args.quiet:
        print(counts, file=sys.stderr)
    return counts


def _shape(counts: Counts) -> dict[str, Any]:
    n_docs, n_terms = counts.shape
    return {"n_docs": n_docs, "n_terms": n_terms, "orientation": counts.orientation}


def _result_files(args: Namespace) -> list[Path]:
    return [args.out / RESULT, args.out / REPORT] if args.out else []


def _conclude(idata: InferenceData, args: Namespace) -> Output:
    """The result is saved first, so that no failure in showing it can lose it."""
    writers = partial(nc.save_result, idata), partial(_write_page, idata, args)
    written = write_files(args, dict(zip(_result_files(args), writers, strict=False)))
    return *_verdict_output(idata, args), written


def _write_page(idata: InferenceData, args: Namespace, path: Path) -> None:
    nc.report(idata, path, alpha=vars(args).get("alpha"))


def _verdict_output(idata: InferenceData, args: Namespace) -> tuple[str, dict[str, Any]]:
    found, groups = verdict(idata, vars(args).get("alpha")), groups_of(idata)
    facts = dict(vars(found))
    if "bootstrap" in groups:
        test = groups["bootstrap"].isel(statistic=0)
        names = ("statistic", "p_value", "z", "effect", "effect_lower", "effect_upper")
        facts |= {name: test[name].item() for name in names if name in test}
        facts |= {"seed": test.attrs["seed"]}
    if "documents" in groups:
        facts["orientation"] = groups["documents"].attrs["orientation"]
    return nc.summary(idata, alpha=vars(args).get("alpha")), facts


_COMMANDS: dict[str, Callable[[Namespace], Output]] = {
    "demo": _demo,
    "check": _check,
    "fit": _fit,
    "select-k": _select_k,
    "report": _report,
}
