import html
import re
import shutil

import numpy as np
import pytest

import nmfcheck_ppl as nc
from nmfcheck_ppl.reporting import page as page_module
from nmfcheck_ppl.reporting.verdict import verdict
from nmfcheck_ppl.results.inference_data import groups_of, with_groups

HOSTILE = [
    "<b>bold</b>",
    "<script>document.title='run'</script>",
    '"><img src=missing.png>',
    "$x_$ {{ 7 * 7 }} 税\x01",
    "long" * 100,
]


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    rates = rng.gamma(1, 3, (25, 2)) @ rng.gamma(1, 2, (2, 10))
    matrix = rng.poisson(rates * rng.gamma(2, 0.5, rates.shape))
    matrix[3] = 0
    counts = nc.Counts(matrix, terms=[*HOSTILE, *"abcde"], metadata={"<i>$": HOSTILE * 5})
    quick = {"n_outer": 39, "chains": 2, "draws": 20, "warmup": 20, "progress": False}
    return nc.check(counts, 2, group_by="<i>$", seed=0, **quick)


@pytest.fixture(scope="module")
def path(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    nc.report(result, path)
    return path


def only(result, *names):
    return with_groups(None, {name: groups_of(result)[name] for name in names})


def test_the_verdict_comes_first_and_in_the_summarys_words(result, path):
    found, text = verdict(result), html.unescape(path.read_text("utf-8"))
    assert found.rejected
    parts = [
        found.headline, found.error_bars, found.size, found.replication, found.data,
        "<h2>Which topics stand", "<h2>Where the misfit is", "<h2>What to try",
        found.causes[0]["next_step"], "<h2>Plots", "<h2>How it was run", "n_outer 39",
    ]  # fmt: skip
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert all(sentence in text for sentence in (*found.findings, *found.cautions))


def test_the_page_is_self_contained_and_labels_stay_text(path):
    page = path.read_text("utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) > 10 and all(link.startswith("data:") for link in links)
    assert not re.search("<script|<b>|<i>|<img src=missing|>[+-]?nan", page)
    assert all(label in html.unescape(page) for label in HOSTILE)


def test_what_a_result_lacks_is_left_out(result, tmp_path):
    nc.report(only(result, "group_test"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "No verdict" in page and "<h2>Topics" not in page and "<img" not in page


def test_a_users_own_model_has_a_report(tmp_path):
    import numpyro
    from numpyro import distributions

    def one_rate(counts=None):
        rate = numpyro.sample("rate", distributions.Gamma(1.0, 0.1))
        numpyro.sample("counts", distributions.Poisson(rate).expand([8, 6]), obs=counts)

    matrix = np.random.default_rng(0).poisson(5, (8, 6))
    result = nc.bootstrap(matrix, model=one_rate, n_outer=9, seed=0, progress=False)
    nc.report(result, tmp_path / "page.html", alpha=0.2)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "one_rate" in page and page.count("<img") == 4 and "rate of 0.2." in page


def test_an_interruption_leaves_the_old_page(result, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    path = tmp_path / "page.html"
    path.write_text("old")
    monkeypatch.setattr(page_module, "images", interrupt)
    with pytest.raises(KeyboardInterrupt):
        nc.report(result, path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.integration
def test_in_a_browser(path):
    from playwright.sync_api import sync_playwright

    requests, errors = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert errors == []
        assert page.title().startswith("nmfcheck") and page.locator("b, i, script").count() == 0
        assert all(label in page.inner_text("body") for label in HOSTILE)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("h1").bounding_box()["y"] < 100
