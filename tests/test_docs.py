"""Every Python block of the README and the docs runs, and so does every `nmfcheck` command.

A page's blocks run in order, in one namespace and one empty folder, as a reader would run them.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc

ROOT = Path(__file__).parent.parent
FENCE = re.compile(r"^ *```(?P<language>\w*).*\n(?P<code>(?s:.*?))^ *```$", re.MULTILINE)
HAS_ITS_OWN_TEST = {"adding-a-family.md"}


def blocks_of(page):
    """Each block's language and code, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        code = "\n" * text.count("\n", 0, block.start("code")) + dedent(block["code"])
        if block["language"] in ("python", "py"):
            yield "python", code
        elif block["language"] in ("sh", "bash") and re.search(r"^nmfcheck ", code, re.MULTILINE):
            yield "sh", code


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if page.name not in HAS_ITS_OWN_TEST and any(blocks_of(page))
]


def table_of(counts):
    return pd.DataFrame(counts.matrix.toarray(), counts.docs, counts.terms)


def write_passages():
    passages = nc.datasets.state_of_the_union(40)
    table_of(passages).to_csv("counts.csv")
    passages.metadata.to_csv("about.csv")


def write_tumours():
    genomes = nc.datasets.breast_cancer()
    signatures = nc.fit(genomes, 3, seed=0).factors.to_pandas().add_prefix("signature_")
    for name, table in {"tumours.txt": table_of(genomes).T, "signatures.txt": signatures}.items():
        table.to_csv(name, sep="\t", index_label="MutationType")


def write_cells():
    import anndata

    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1, 1, (48, 3)) @ rng.gamma(1, 1, (3, 30)))
    about = {"tissue": np.repeat(["liver", "lung"], 24), "donor": np.repeat(range(12), 4)}
    cells = pd.DataFrame(about, [f"cell{i}" for i in range(48)])
    anndata.AnnData(np.log1p(counts), cells, layers={"counts": counts}).write_h5ad("cells.h5ad")


# The files that a page expects its reader to have.
READERS_FILES = {
    "inputs.md": [write_passages],
    "command-line.md": [write_passages, write_tumours, write_cells],
}


@pytest.mark.integration
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for write in READERS_FILES.get(page.name, []):
        write()
    namespace = {"__name__": "__main__"}
    for language, code in blocks_of(page):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            subprocess.run(["bash", "-e", "-o", "pipefail", "-c", code], check=True)
    plt.close("all")
