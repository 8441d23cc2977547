"""Quick versions of the studies in benchmarks/. Each bound fails by chance about once in 1,000."""

import argparse
import os

import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc
from benchmarks import (
    cases,
    choose_k,
    diagnosis,
    edges,
    families,
    fixed_topics,
    groups,
    level,
    paper,
    power,
    study,
)

from . import toys


def trials(module, cell, n):
    return pd.DataFrame([module.trial(cell, index, None) for index in range(n)])


@pytest.mark.integration
def test_level():
    """A true rate of 5% fails once in 700, and one of 20% passes once in 190."""
    rejected = []
    for index in range(140):
        rng, family = cases.generator("quick level", index), ("poisson", "multinomial")[index % 2]
        rates = toys.rates(20, 30, 2, length=(30, 1000)[index // 2 % 2], seed=index)
        counts = cases.true_counts(cases.Truth(rates, np.eye(30)), rng, family)
        k = (2, 5)[index // 4 % 2]
        test = nc.bootstrap(counts, k, family=family, n_outer=39, seed=index)["bootstrap"]
        rejected.append(not test["p_value"][0] > 0.05)
    assert 1 <= sum(rejected) <= 16


def test_the_studies_of_the_level_run():
    assert abs(level.trial("poisson/10x16", 0, None)["dispersion_z"]) < 3.5
    assert edges.trial("poisson/80x120", 0, None, "quick")["supported"] == 3


@pytest.mark.parametrize("cell", power.TARGETS)
def test_power(cell):
    assert trials(power, cell, 5)["rejected"].sum() >= 3


def test_effect_recovers_the_dispersion():
    assert trials(power, "effect/0.5", 2)["effect"].mean() == pytest.approx(0.5, rel=0.2)


def test_the_paper():
    assert 1.3 < trials(paper, "noise/poisson", 4)["l"].mean() < 2.8
    zeros = trials(paper, "noise/zero_inflated", 2)
    assert (zeros["seto2017"] == 0).all() and zeros["l"].mean() > 200
    others = paper.trial("others/100x200", 0, None)
    assert others["single, kl"] <= 0.1 and others["chi-square"] > 0.999


def test_groups():
    planted = groups.trial("planted structure", 0, None)
    assert planted["rejected"] and planted["top five planted"] >= 0.6
    assert trials(groups, "groups differ in topic use", 10)["rejected"].sum() <= 3


def test_diagnosis():
    run = diagnosis.trial("bad_docs", 0, None)
    assert run["cause"] == "a few bad documents" and run["doc_found"] >= 16


@pytest.mark.parametrize(
    "family", ["negative_binomial", "negative_binomial:term", "gaussian", "tweedie:1.5"]
)
def test_families_pass_their_own_data(family):
    assert abs(trials(families, f"own/{family}", 5)["z"].mean()) < 1.6


def test_overdispersion_does_not_pass_for_a_topic():
    """The study found the true k in 50 of 50 runs, so this fails by chance under 6% of the time."""
    assert choose_k.trial("negative binomial of size 2", 0, None) == {"k": 5}


def test_the_negative_binomial_rejects_excess_zeros():
    assert families.trial("zeros/negative_binomial", 0, None)["z"] > 10


@pytest.mark.parametrize("total", [10, 10_000])
def test_one_tumour_holds_the_level(total):
    runs = trials(fixed_topics, f"alone/{total}", 12)
    assert runs[["row rejected", "whole rejected"]].sum().max() <= 4


def squared(cell, index, folder):
    return {"square": np.int64(index**2)}


def test_a_study_resumes_after_a_cut_line(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))
    args = argparse.Namespace(out=tmp_path, data=None, workers=1, share=1, only="")
    (tmp_path / "demo.jsonl").write_text(
        '{"cell": "a", "index": 0, "square": -1}\n{"cell": "a", "ind'
    )
    assert study.run("demo", squared, {"a": 3}, args)["square"].tolist() == [-1, 1, 4]
    assert len((tmp_path / "demo.jsonl").read_text().splitlines()) == 3
