"""Run a study's seeded trials in parallel, and keep each result so that a rerun resumes."""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

Trial = Callable[[str, int, Path | None], dict[str, Any]]  # (cell, index, data folder) -> result

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
QUIET: dict[str, Any] = {"seed": 0, "progress": False}


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="folder of the data sets that are not bundled")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "runs")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--share", type=float, default=1, help="run only this share of the trials")
    parser.add_argument("--only", default="", help="run only the cells that contain this text")
    return parser.parse_args()


def run(
    name: str, trial: Trial, sizes: Mapping[str, int], args: argparse.Namespace
) -> pd.DataFrame:
    """Run the trials that `args.out` lacks, and return all that it has, one a row."""
    path = args.out / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    text = path.read_text() if path.exists() else ""
    whole_lines = text[: text.rfind("\n") + 1]  # a kill may have cut the last one
    rows = [json.loads(line) for line in whole_lines.splitlines()]
    done = {(row["cell"], row["index"]) for row in rows}
    jobs = [
        (cell, index)
        for cell, size in sizes.items()
        for index in range(round(size * args.share))
        if args.only in cell and (cell, index) not in done
    ]
    jobs.sort(key=lambda job: job[1] / sizes[job[0]])  # a partial run then covers every cell
    if jobs:
        os.environ |= {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with (
            multiprocessing.get_context("spawn").Pool(args.workers) as pool,
            path.open("a") as file,
        ):
            file.truncate(len(whole_lines))
            results = pool.imap_unordered(partial(_timed, trial, args.data), jobs)
            for row in tqdm(results, name, len(jobs), mininterval=5):
                rows.append(row)
                print(json.dumps(row, default=lambda value: value.tolist()), file=file, flush=True)
    order = {cell: place for place, cell in enumerate(sizes)}
    rows = sorted(
        (r for r in rows if r["cell"] in order), key=lambda r: (order[r["cell"]], r["index"])
    )
    return pd.DataFrame(rows)


def _timed(trial: Trial, folder: Path | None, job: tuple[str, int]) -> dict[str, Any]:
    began = time.process_time()
    result = trial(*job, folder)
    return {"cell": job[0], "index": job[1], **result, "seconds": time.process_time() - began}


def show(title: str, table: pd.DataFrame) -> None:
    """Print a Markdown table, as the docs hold it."""

    def text(value: Any) -> str:
        return (
            ("" if pd.isna(value) else f"{value:.3g}") if isinstance(value, float) else str(value)
        )

    table = table.reset_index().astype(object)
    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    print(f"\n{title}\n", *(f"| {' | '.join(map(text, line))} |" for line in lines), sep="\n")
