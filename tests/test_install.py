"""A wheel holds everything that the main job needs, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from . import toys


@pytest.mark.integration
def test_an_installed_wheel_checks_a_file(tmp_path):
    root, site = Path(__file__).parent.parent, tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, root],
        check=True,
    )
    pd.DataFrame(toys.counts(size=1)).add_prefix("w").rename("d{}".format).to_csv(
        tmp_path / "counts.csv"
    )

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True
        )

    found = python(
        "-c", "import nmfcheck_ppl as nc; print(nc.__file__, nc.datasets.breast_cancer())"
    )
    assert str(site) in found and "21 documents" in found
    output = python("-m", "nmfcheck_ppl", "check", "counts.csv", "-k", "3", "--out", "out")
    assert "The model is rejected" in output and (tmp_path / "out" / "report.html").exists()
