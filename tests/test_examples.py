"""Every public function and class has an example in its docstring, and the example runs."""

import doctest
import inspect

import jax
import matplotlib.pyplot as plt
import numpyro
import pytest

import nmfcheck_ppl as nc

PUBLIC = {name: getattr(nc, name) for name in nc.__all__ if not inspect.ismodule(getattr(nc, name))}
PUBLIC |= {f"models.{name}": getattr(nc.models, name) for name in nc.models.__all__}
PUBLIC |= {
    f"datasets.{n}": getattr(nc.datasets, n) for n in ("breast_cancer", "state_of_the_union")
}


@pytest.fixture(scope="module")
def names():
    """What docs/api.md says that the examples assume."""
    X = nc.datasets.state_of_the_union(60)
    idata = nc.check(X, 2, n_outer=39, draws=50, warmup=50, seed=0)
    return {"nc": nc, "jax": jax, "numpyro": numpyro, "X": X, "idata": idata}


@pytest.mark.parametrize("name", PUBLIC)
def test_example(name, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(PUBLIC[name])
    example = doctest.DocTestParser().get_doctest(text, dict(names), name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    plt.close("all")
    assert attempted and not failed
