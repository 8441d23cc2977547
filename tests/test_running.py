"""Executors and checkpoints give the result of a plain run."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl.checks.bootstrap import replicates
from nmfcheck_ppl.models import factor_model
from nmfcheck_ppl.results.inference_data import groups_of
from nmfcheck_ppl.runtime import checkpoint
from nmfcheck_ppl.runtime.tasks import results_in_order

from . import toys

X = toys.counts()
OPTIONS = {"n_outer": 24, "seed": 3, "progress": False}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(factor_model, "_LARGEST_BATCH", 2)
    monkeypatch.setattr(checkpoint, "_SAVE_EVERY", 0)


def assert_same(found, expected):
    for name in ("bootstrap", "misfit"):
        assert groups_of(found)[name].identical(groups_of(expected)[name])


def test_executors_give_the_serial_result():
    expected = nc.bootstrap(X, 3, **OPTIONS)
    for executor in (
        ThreadPoolExecutor(3),
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
    ):
        with executor:
            assert_same(nc.bootstrap(X, 3, executor=executor, **OPTIONS), expected)


class Heavy:
    """Counts how often it is pickled."""

    sent = 0

    def __reduce__(self):
        Heavy.sent += 1
        return int, (100,)


def test_the_shared_argument_travels_once():
    Heavy.sent = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert list(results_in_order(max, Heavy(), range(95, 105), executor))[-6:] == [
            100,
            100,
            101,
            102,
            103,
            104,
        ]
    assert Heavy.sent == 1


def test_an_interrupted_run_resumes(tmp_path):
    calls, limit, path = [], [30], tmp_path / "run.ckpt"

    def total(counts, fit):
        calls.append(1)
        if len(calls) > limit[0]:
            raise KeyboardInterrupt
        return counts.sum()

    with pytest.raises(KeyboardInterrupt):
        nc.bootstrap(X, 3, statistics=total, checkpoint=path, **OPTIONS)
    saved = checkpoint.Checkpoint(path)
    assert saved.arrays["done"] < 24
    limit[0] = np.inf
    resumed = nc.bootstrap(X, 3, statistics=total, checkpoint=path, n_outer=24)  # finds its seed
    assert_same(resumed, nc.bootstrap(X, 3, statistics=total, **OPTIONS))
    calls.clear()
    assert_same(nc.bootstrap(X, 3, statistics=total, checkpoint=path, **OPTIONS), resumed)
    assert len(calls) == 1  # a finished run measures only the data


def test_a_killed_run_resumes(tmp_path):
    path = tmp_path / "run.ckpt"
    code = (
        "import sys, nmfcheck_ppl as nc; from tests import toys;"
        "from nmfcheck_ppl.runtime import checkpoint; checkpoint._SAVE_EVERY = 0;"
        "nc.bootstrap(toys.counts(), 3, n_outer=1500, seed=3, checkpoint=sys.argv[1])"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, path], cwd=Path(__file__).parent.parent
    ) as process:
        while process.poll() is None and not checkpoint.Checkpoint(path).arrays.get("done"):
            time.sleep(0.01)
        process.kill()
    assert checkpoint.Checkpoint(path).arrays["done"] > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factor_model, "_LARGEST_BATCH", 100)
        options = OPTIONS | {"n_outer": 1500}
        assert_same(nc.bootstrap(X, 3, checkpoint=path, **options), nc.bootstrap(X, 3, **options))


def test_another_run_s_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.ckpt"
    nc.bootstrap(X, 3, checkpoint=path, **OPTIONS)
    before = path.read_bytes()
    for data, k, changes, named in [
        (X + 1, 3, {}, "data"),
        (X, 2, {}, "k"),
        (X, 3, {"seed": 4}, "seed"),
        (X, 3, {"n_inner": 2}, "n_inner"),
        (X, 3, {"family": "multinomial"}, "model"),
        (X, 3, {"statistics": "zeros"}, "statistics"),
    ]:
        with pytest.raises(ValueError, match=f"another run.*{named}"):
            nc.bootstrap(data, k, checkpoint=path, **(OPTIONS | changes))
    assert path.read_bytes() == before
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        nc.bootstrap(X, 3, checkpoint=path)
    assert path.read_text() == "my notes"


def test_a_checkpoint_holds_its_fit_against_a_change_to_the_search(tmp_path, monkeypatch):
    path = tmp_path / "run.ckpt"
    expected = nc.bootstrap(X, 8, checkpoint=path, **OPTIONS)
    assert "reduced_outer" in expected["bootstrap"]
    monkeypatch.setattr("nmfcheck_ppl.solver.search._TRIAL_TOL", 0.9)
    assert not nc.fit(X, 8, seed=3).factors.equals(expected["fit"]["factors"])
    monkeypatch.setattr(replicates, "both_levels", None)  # none is drawn again
    resumed = nc.bootstrap(X, 8, checkpoint=path, **OPTIONS)
    assert_same(resumed, expected)
    assert resumed["fit"]["factors"].equals(expected["fit"]["factors"])
    with pytest.raises(ValueError, match=r"another run.*supplied_fit"):
        nc.bootstrap(X, fit=nc.fit(X, 8, seed=1), checkpoint=path, **OPTIONS)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nc.select_k, {"ks": [1, 3, 4]}),
        (nc.compare_families, {"k": 3, "families": ["poisson", "multinomial", "gaussian"]}),
        (nc.check_groups, {"k": 3, "by": np.arange(40) % 2, "n_repeats": 1}),
    ],
)
def test_several_bootstraps_resume_from_one_checkpoint(function, options, tmp_path, monkeypatch):
    call = partial(function, X, n_outer=8, progress=False, **options)
    path, batches, limit, both_levels = tmp_path / "run.ckpt", [], [np.inf], replicates.both_levels

    def counted(plan, batch):
        if len(batches) >= limit[0]:
            raise KeyboardInterrupt
        batches.append(batch)
        return both_levels(plan, batch)

    monkeypatch.setattr(replicates, "both_levels", counted)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    expected, n_batches = call(seed=3), len(batches)
    batches.clear()
    limit[0] = 6
    with pytest.raises(KeyboardInterrupt):
        call(seed=3, checkpoint=path)
    limit[0] = np.inf
    assert call(checkpoint=path).equals(expected)  # it finds its seed
    assert len(batches) <= n_batches + 2  # a save may wait for a later batch
    assert [file.name for file in tmp_path.iterdir()] == ["run.ckpt"]
    with pytest.raises(ValueError, match=r"another run.*function"):
        nc.bootstrap(X, 3, n_outer=8, checkpoint=path)
    with pytest.raises(ValueError, match=r"another run.*data"):
        function(X + 1, n_outer=8, checkpoint=path, **options)


@pytest.mark.integration
def test_a_dask_cluster_gives_the_serial_result_when_a_worker_is_killed():
    from distributed import Client, LocalCluster

    options = OPTIONS | {"n_outer": 200}
    expected = nc.bootstrap(X, 3, **options)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        assert_same(nc.bootstrap(X, 3, executor=client, **options), expected)
        victim = next(iter(client.run(os.getpid).values()))
        killed = []

        def kill_once_busy():
            while not any(client.processing().values()):
                time.sleep(0.01)
            os.kill(victim, signal.SIGKILL)
            killed.append(victim)

        threading.Thread(target=kill_once_busy, daemon=True).start()
        assert_same(nc.bootstrap(X, 3, executor=client, **options), expected)
        assert killed
