import inspect
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl.cli import main
from nmfcheck_ppl.cli.flags import READING, Flags, parse
from nmfcheck_ppl.runtime.spelling import Call, Code, Spelling, option

QUICK = "--n-outer 39 --no-posterior --seed 0"
TERMS = [f"t{i}" for i in range(10)]
FACTORS = pd.DataFrame(np.random.default_rng(1).dirichlet(np.ones(10), 2).T, TERMS, ["A", "B"])


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """Overdispersed counts, as counts.csv in an otherwise empty working folder."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 60, (20, 2)) @ FACTORS.to_numpy().T
    matrix = rng.poisson(rates * rng.gamma(3, 1 / 3, rates.shape))
    table = pd.DataFrame(matrix, [f"d{i}" for i in range(20)], TERMS)
    monkeypatch.chdir(tmp_path)
    table.to_csv("counts.csv")
    return table


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        found = main(shlex.split(line))
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run


@pytest.fixture
def no_work(monkeypatch):
    for name in ("check", "fit", "select_k"):
        monkeypatch.setattr(nc, name, lambda *_, **__: pytest.fail("the work began"))


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def files():
    return sorted(path.as_posix() for path in Path().rglob("*"))


def test_help_and_version_import_nothing_heavy():
    for flags, expected in (("check --help", "--orientation"), ("--version", nc.__version__)):
        command = [sys.executable, "-X", "importtime", "-m", "nmfcheck_ppl", *flags.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert expected in done.stdout and "numpy" not in done.stderr


def test_every_reading_option_has_a_flag():
    assert set(READING) == set(inspect.signature(nc.read_counts).parameters) - {"path", "support"}


def test_check_writes_a_result_and_a_report_that_can_be_rewritten(run, table):
    table.T.to_csv("by term.csv")
    output = run(f"check 'by term.csv' -k 2 --orientation terms-by-docs --out a/b {QUICK}")
    result, page = nc.load_result("a/b/result.nc"), Path("a/b/report.html").read_text("utf-8")
    expected = nc.bootstrap(table, 2, n_outer=39, seed=0, progress=False)
    np.testing.assert_array_equal(result["bootstrap"]["outer"], expected["bootstrap"]["outer"])
    orientation = result["documents"].attrs["orientation"]
    assert all(orientation in text for text in (" ".join(output.out.split()), output.err, page))
    advice = (
        "nmfcheck check 'by term.csv' -k 2 --orientation terms-by-docs --family negative_binomial"
    )
    assert "rejected" in output.out and advice in output.out
    assert "--family negative_binomial" in page

    assert "--force" in run("report a/b", status=1).err
    facts = strict_json(run("report a/b --force --alpha 0.001 --json").out)
    assert facts["rejected"] is None and "alpha is 0.001" in facts["headline"]
    assert "No verdict" in Path("a/b/report.html").read_text("utf-8")


def test_json_has_null_for_what_is_withheld(run, table):
    table.assign(half=np.arange(20) // 10, pair=np.arange(20) // 2).to_csv("counts.csv")
    groups = "--metadata-columns half,pair --group-by half --block pair"
    output = run(
        f"check counts.csv -k 2 --family negative_binomial {groups} --json --quiet {QUICK}"
    )
    facts = strict_json(output.out)
    tests = [row for row in facts["table"] if row["check"] in ("bootstrap", "groups")]
    p_values = {row["statistic"]: row["p_value"] for row in tests}
    assert p_values["dispersion"] is None and 0 < p_values["half"] <= 1
    assert facts["p_value"] == p_values["lower_tail"] and "rows" in facts["orientation"]
    assert output.err == "" and files() == ["counts.csv"]


def test_a_checkpoint_resumes_with_its_own_seed(run):
    line = "check counts.csv -k 2 --n-outer 9 --no-posterior --checkpoint new/state.npz --json"
    assert run(line).out == run(line).out


def test_a_saved_fit_can_be_checked(run):
    facts = strict_json(run("fit counts.csv -k 2 --family multinomial --out fit.nc --json").out)
    saved = nc.Fit.load("fit.nc")
    assert (facts["deviance"], facts["orientation"]) == (
        saved.deviance,
        saved.record["orientation"],
    )
    assert "Multinomial topic model, k = 2" in run(f"check counts.csv --fit fit.nc {QUICK}").out


@pytest.mark.parametrize("factors", [FACTORS[::-1], FACTORS.T])
def test_fixed_factors_are_matched_by_label(factors, run):
    factors.to_csv("topics.csv")
    assert "k = 2 (2 fixed)" in run("fit counts.csv --fixed-factors topics.csv --out fit.nc").out
    pd.testing.assert_frame_equal(
        nc.Fit.load("fit.nc").factors.to_pandas(), FACTORS, check_names=False, rtol=1e-5
    )


@pytest.mark.filterwarnings("default:The grid is too short")
def test_select_k(run):
    output = run("select-k counts.csv -k 1-2,4 --no-test --seed 0 --out k.csv")
    saved = pd.read_csv("k.csv", index_col="k")
    assert saved.index.tolist() == [1, 2, 4] and saved["orientation"][1] in output.out
    assert f"Recommended: k = {saved['recommended'].idxmax()}" in output.out
    output = run("select-k counts.csv -k 2 --n-outer 9 --json")
    facts = strict_json(output.out)
    assert facts["recommended"] == 2 and facts["table"][0]["z"] > 3
    assert "warning: The grid is too short" in output.err


@pytest.mark.filterwarnings("default:The grid is too short")
def test_select_k_says_when_the_grid_is_too_short(run):
    output = run("select-k counts.csv -k 1 --no-test --seed 0 --quiet")
    note = "The grid is too short: 1 is its largest k"
    assert output.out.startswith(note) and "Recommended" not in output.out
    assert output.err.startswith(f"nmfcheck: warning: {note}")


def test_demo_checks_the_corpus_and_writes_nothing_unasked(run, table, monkeypatch):
    corpus = nc.datasets.state_of_the_union(40)
    small = nc.bootstrap(corpus, 2, n_outer=39, seed=0, progress=False)

    def check(counts, k, group_by, block, **_):
        assert {group_by, block} <= set(counts.metadata)
        return small

    monkeypatch.setattr(nc, "check", check)
    monkeypatch.setattr(nc.datasets, "state_of_the_union", lambda _: corpus)
    text = run("demo").out
    assert "The model is rejected" in text and "Conclusion: " in text and files() == ["counts.csv"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check counts.csv -k 2 --out old", "report.html exists. Pass --force"),
        ("demo --out old", "report.html exists"),
        ("check counts.csv -k 2 --out counts.csv/a", "is not a folder"),
        ("check counts.csv -k 2 --checkpoint counts.csv/a", "is not a folder"),
        ("check counts.csv -k 2 --checkpoint a --out a/b", "is the checkpoint's file"),
        (f"check counts.csv -k 2 --out new/{'x' * 300}", "too long"),
        ("fit counts.csv -k 2 --out old --force", "it is a folder"),
        ("select-k counts.csv -k 2 --out ./counts.csv --force", "is an input"),
        ("check missing.csv -k 2 --out new", "No such file"),
        ("report counts.csv", "not a netCDF file"),
    ],
)
def test_bad_paths_are_refused_before_the_work(line, message, run, no_work):
    Path("old").mkdir()
    Path("old/report.html").write_text("mine")
    assert message in run(line, status=1).err
    assert files() == ["counts.csv", "old", "old/report.html"]


def test_a_file_that_appears_during_the_work_is_kept(run, monkeypatch):
    fit = nc.fit
    monkeypatch.setattr(nc, "fit", lambda *a, **k: Path("fit.nc").write_text("x") and fit(*a, **k))
    output = run("fit counts.csv -k 1 --out fit.nc", status=1)
    assert Path("fit.nc").read_text() == "x" and "Read as" in output.out


def test_a_failing_plot_leaves_the_saved_result_and_the_verdict(run, monkeypatch):
    monkeypatch.setattr("nmfcheck_ppl.reporting.figures.plot_bootstrap", lambda *_, **__: 1 / 0)
    output = run(f"check counts.csv -k 2 --out new --quiet {QUICK}", status=1)
    assert "The model is rejected" in output.out and "result.nc\nTables: " in output.out
    assert "report.html was not written. ZeroDivisionError" in output.err
    assert "The model is rejected" in nc.summary(nc.load_result("new/result.nc"))


def test_a_result_that_cannot_be_saved_is_still_reported(run, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(nc, "save_result", fill_the_disk)
    output = run(f"check counts.csv -k 2 --out new --quiet --json {QUICK}", status=1)
    facts = strict_json(output.out)
    assert facts["rejected"] and facts["files"][0] == str(Path("new/report.html"))
    assert "result.nc was not written. OSError: No space" in output.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check counts.csv", "Give -k"),
        ("check counts.csv -k 2 --n-outer 1", "--n-outer must be"),
        ("check counts.csv -k 2 --alpha 5", "--alpha must be"),
        ("check counts.csv -k 2 --block b", "no column 'b'"),
        ("fit counts.csv -k 2 --layer raw", "--layer does not apply"),
        ("fit commas.csv -k 1", "Pass --decimal . for the first"),
    ],
)
def test_errors_are_one_line_and_name_flags(line, message, run):
    Path("commas.csv").write_text("id;a;b\nx;1,200;3\ny;4;5\n")
    output = run(f"{line} --quiet", status=1)
    assert output.out == "" and output.err.count("\n") == 1
    assert output.err.startswith("nmfcheck: error: ") and message in output.err


@pytest.mark.parametrize("line", ["", "fit", "fit f -k two", "select-k f -k 5-2", "demo --seed 1"])
def test_bad_usage_is_one_line(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.filterwarnings("default")
def test_warnings_go_to_stderr(run, table):
    table.assign(Total=table.sum(axis=1)).to_csv("counts.csv")
    output = run("fit counts.csv -k 1 --json --quiet")
    assert output.err.startswith("nmfcheck: warning: Left out the column 'Total'")
    assert strict_json(output.out)["n_terms"] == 10


def test_ctrl_c_is_quiet(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(nc, "check", interrupt)
    assert run("check counts.csv -k 2 --out new --quiet", status=130) == ("", "")
    assert files() == ["counts.csv"]


@pytest.mark.parametrize(
    ("name", "value", "python", "shell"),
    [
        ("header", "yes", 'header="yes"', "--header yes"),
        ("blank", 0, "blank=0", "--blank 0"),
        ("metadata_columns", "", 'metadata_columns=""', "--metadata-columns ''"),
        ("sheet", 'é "1"', r'sheet="é \"1\""', """--sheet 'é "1"'"""),
        ("sep", ..., "sep=...", "--sep"),
        ("n_outer", None, "n_outer", "--n-outer"),
        ("k", None, "k", "-k"),
        ("init", ..., "init=...", "init=..."),
    ],
)
def test_options_are_spelled_for_each_interface(name, value, python, shell):
    assert Spelling().option(name, value) == python
    assert Flags(parse(["check", "f.csv"])).option(name, value) == shell


@pytest.mark.parametrize(
    ("call", "python", "shell"),
    [
        (Call("select_k", [2, 3]), "nc.select_k(X, [2, 3])", "select-k f.csv -k 2,3 --sep ';'"),
        (
            Call("bootstrap", 2, {"family": "negative_binomial:term"}),
            'nc.bootstrap(X, 2, family="negative_binomial:term")',
            "check f.csv -k 2 --sep ';' --family negative_binomial:term --fixed-factors t.csv"
            " --no-posterior",
        ),
        (
            Call("check", 3, {"fixed_factors": Code("known")}),
            "nc.check(X, 3, fixed_factors=known)",
            "check f.csv -k 3 --sep ';' --fixed-factors t.csv",
        ),
        (Call("bootstrap", 2, {"family": ...}), "nc.bootstrap(X, 2, family=...)", None),
        (Call("bootstrap", "k"), "nc.bootstrap(X, k)", None),
        (Call("check_groups", 2, {"block": "b"}), 'nc.check_groups(X, 2, block="b")', None),
        (Call("misfit", None, {"by": "term"}), 'nc.misfit(idata, by="term")', None),
    ],
)
def test_calls_become_commands_where_there_is_one(call, python, shell):
    args = parse(["check", "f.csv", "--sep", ";", "--fixed-factors", "t.csv"])
    assert Spelling().call(call) == Flags(parse(["report", "result.nc"])).call(call) == python
    assert Flags(args).call(call) == (f"nmfcheck {shell}" if shell else python)


def test_labels_are_not_respelled_and_python_gets_its_spelling_back(run):
    Path("odd.csv").write_text("id,n_outer,sep=\nx,1,-3\ny,4,5\n")
    error = run("fit odd.csv -k 1", status=1).err
    assert "term 'sep='" in error and "--family gaussian" in error
    assert option("n_outer") == "n_outer"


@pytest.mark.parametrize(
    "text", ["id,A,B\nt0,1,\nt1,2,3\n", "t0,1,2\nt1,2,3\n", "id,A,B\nt0,-1,2\n", "id,A,B\nt0,x,2\n"]
)
def test_advice_on_fixed_factors_names_only_the_flags_that_reach_them(text, run):
    Path("topics.csv").write_text(text)
    error = run("fit counts.csv --fixed-factors topics.csv --quiet", status=1).err
    assert "topics.csv" in error
    assert set(re.findall(r"--[\w-]+", error)) == {"--decimal", "--encoding"}


def test_the_decimal_mark_reaches_fixed_factors(run):
    (FACTORS + 1).to_csv("topics.csv", sep=";", decimal=",", float_format="%.3f")
    line = "fit counts.csv --fixed-factors topics.csv"
    assert "Pass --decimal . for the first, or --decimal , for" in run(line, status=1).err
    assert "2 fixed" in run(f"{line} --decimal ,").out


def test_a_scheduler_needs_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "[cluster]" in run("check counts.csv -k 2 --scheduler unused", status=1).err


@pytest.mark.integration
def test_a_cluster_gives_the_serial_result(run):
    from distributed import LocalCluster

    line = f"check counts.csv -k 2 --json {QUICK}"
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        assert run(f"{line} --scheduler {cluster.scheduler_address}").out == run(line).out
        assert cluster.scheduler.n_tasks > 0
