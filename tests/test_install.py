"""The installed package: outside the checkout, after an upgrade, and where it cannot write."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd
import pytest

import nmfcheck_ppl as nc

from . import toys

ROOT = Path(__file__).parent.parent
CHECK = "-m", "nmfcheck_ppl", "check", "counts.csv", "-k", "3", "--out", "out"
CALLER = """
from .callee import inner
from .compile import kernel

@kernel
def outer():
    return inner()
"""
CALLEE = """
from .compile import kernel

@kernel
def inner():
    return {}
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python beside counts.csv, with the package that lies in `site`."""
    table = pd.DataFrame(toys.counts(size=1)).add_prefix("w").rename("d{}".format)
    table.to_csv(tmp_path / "counts.csv")
    inherited = {n: v for n, v in os.environ.items() if not re.match("NUMBA_CACHE|XDG_|MPLC", n)}

    def run(site, *arguments, **variables):
        environment = inherited | {"PYTHONPATH": str(site), **variables}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True
        )

    return run


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def copy_package(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "nmfcheck_ppl", folder / "nmfcheck_ppl", ignore=ignore)


@pytest.mark.integration
def test_an_installed_wheel_checks_a_file(tmp_path, python):
    site = tmp_path / "site"
    pip("install", "--no-deps", "--target", site, ROOT)
    code = "import nmfcheck_ppl as nc; print(nc.__file__, nc.datasets.breast_cancer())"
    found = python(site, "-c", code)
    assert str(site) in found and "21 documents" in found
    assert "The model is rejected" in python(site, *CHECK)
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.integration
def test_an_upgrade_replaces_machine_code_that_came_from_another_file(tmp_path, python):
    """Two small kernels stand for the real ones, which take far longer to compile."""
    source, environment = tmp_path / "source", tmp_path / "environment"
    kernels = copy_package(source) / "kernels"
    (kernels / "caller.py").write_text(CALLER)
    shutil.copy(ROOT / "README.md", source)
    project = (ROOT / "pyproject.toml").read_text()
    venv.create(environment)
    site = next(environment.rglob("site-packages"))
    code = "from nmfcheck_ppl.kernels.caller import outer as f; print(f(), len(f.stats.cache_hits))"
    for version in (1, 2):
        (kernels / "callee.py").write_text(CALLEE.format(version))
        (source / "pyproject.toml").write_text(
            project.replace(f'"{nc.__version__}"', f'"{version}"')
        )
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [wheel] = tmp_path.glob(f"nmfcheck_ppl-{version}-*.whl")
        pip("--python", environment, "install", "--upgrade", "--no-deps", wheel)
        assert any(site.rglob("caller.*.nbi")) == (version == 2)  # pip leaves Numba's files
        compiled, loaded = (python(site, "-c", code).split() for _ in range(2))
        assert (compiled, loaded) == ([str(version), "0"], [str(version), "1"])


def test_kernels_compile_only_what_lies_in_their_folder():
    """That folder is all that tells fresh machine code from stale."""
    inside = set((ROOT / "nmfcheck_ppl" / "kernels").rglob("*.py"))
    for path in (ROOT / "nmfcheck_ppl").rglob("*.py"):
        text = path.read_text("utf-8")
        if path in inside:
            from_outside = re.findall(r"from (?:\.\.|nmfcheck_ppl)\S* import (.*)", text)
            assert set(from_outside) <= {"stop_if_abandoned"}, path  # which Numba cannot compile
        else:
            assert "@kernel" not in text and "njit" not in text, path


@pytest.mark.integration
def test_a_read_only_install_and_home(tmp_path, python):
    """A file stands where each folder would be made, which stops even an administrator."""
    site, home = tmp_path / "site", tmp_path / "home"
    for path in (copy_package(site) / "kernels" / "__pycache__", home):
        path.touch()
    output = python(site, *CHECK, "--draws", "20", "--warmup", "20", HOME=str(home))
    assert "The model is rejected" in output and "Mimno-Blei, by document" in output
    assert (tmp_path / "out" / "report.html").exists() and not any(tmp_path.rglob("*.nbi"))
