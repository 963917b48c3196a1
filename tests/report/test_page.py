"""The report's page, in Chromium."""

import os
import shutil
from dataclasses import replace

import pytest
from made_runs import episode, lost, made_episodes, write_run

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.analysis.summary import summarise
from patternbench.records.episode import ModelStep, ToolStep
from patternbench.report.write import write_documents

MARKUP = "</script><img src=x onerror=\"document.title='broken'\"> {{7*7}}"
NAME = "模式 <b>&#=%"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="500"/>'
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
pytestmark = pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium")


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    steps = [ModelStep(role=NAME, content=MARKUP), ToolStep(tool="sql", content="\x1b[2J台北")]
    odd = {"question": MARKUP, "expected": "007", "tags": [NAME], "suite": "週一", "grader": "auto"}
    episodes = [
        *made_episodes(patterns=["react", "rewoo"], tasks=12, repeats=2),
        episode("#1&", pattern=NAME, answer="007 or 8", correct=False, steps=steps, **odd),
        episode("#1&", answer="007", input_tokens=None, **odd),
        lost("#1&", pattern="rewoo", **odd),
    ]
    return Findings(load_runs(write_run(tmp_path_factory.mktemp("run"), episodes)))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser, findings, tmp_path):
    (tmp_path / "accuracy-vs-tokens.svg").write_text(SVG)
    [path, _] = write_documents(findings, {"accuracy-vs-tokens": "A chart"}, tmp_path)
    opened, trouble = browser.new_page(offline=True), []
    opened.on("pageerror", lambda error: trouble.append(error))
    opened.on("console", lambda message: trouble.append(message.text))
    opened.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or trouble.append(r))
    opened.goto(path.as_uri())
    yield opened
    assert (opened.title(), trouble) == ("patternbench report", [])
    opened.close()


def go(page, view):
    page.click(f"nav >> text={view}")
    page.wait_for_selector(f"[data-shown={view.lower()}]")


def test_the_pick_comes_first_and_a_chart_can_be_saved(page):
    assert page.locator("h2:visible").first.inner_text().startswith("Ship ")
    with page.expect_download() as saved:
        page.click("text=Save this chart")
    assert saved.value.path().read_text() == SVG


@pytest.mark.parametrize(
    ("facet", "value"),
    [("suite", "週一"), ("tag", "chain"), ("language", "en"), ("calls", "2-3 calls")],
)
def test_a_slice_has_the_figures_of_the_log_and_leads_to_its_episodes(page, findings, facet, value):
    episodes = findings.runs.episodes
    kept = {
        "suite": episodes["suite"] == value,
        "tag": episodes["tags"].map(lambda tags: value in tags),
        "language": episodes["question"].notna(),
        "calls": episodes["reference_calls"].notna(),
    }[facet]
    arms = [a for a in summarise(replace(findings.runs, episodes=episodes[kept])) if a.episodes]
    go(page, "Slices")
    page.select_option(f"[name={facet}]", value)
    figures = page.locator(".slice a")
    shown = figures.evaluate_all("links => links.map(link => JSON.parse(link.dataset.value))")
    logged = [x for a in arms for x in (a.accuracy, a.latency_p50_s, a.tool_calls_mean)]
    assert [x for at, x in enumerate(shown) if at % 4 < 3] == pytest.approx(logged, abs=1e-3)
    for arm, tokens, text in zip(arms, shown[3::4], figures.all_inner_texts()[3::4], strict=True):
        assert arm.tokens_mean in (None, pytest.approx(tokens))
        assert text.startswith("≥") == bool(arm.tokens_lower_bound and tokens)
    figures.first.click()
    page.wait_for_selector(".episodes")
    assert page.locator(".episodes tbody tr").count() == arms[0].episodes


def test_two_arms_are_compared_on_the_tasks_where_they_differ(page, findings):
    go(page, "Compare")
    page.select_option("[name=a]", "react")
    page.select_option("[name=b]", "rewoo")
    pair = findings.comparisons[0]
    assert f"did better on {pair.wins}, and rewoo * on {pair.losses}" in page.inner_text("main")
    page.locator(".differing a").first.click()
    page.wait_for_selector("dialog[open]")
    left, right = (column.bounding_box() for column in page.locator("#columns article").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)


def test_a_compared_figure_opens_only_the_shared_tasks(page):
    go(page, "Compare")
    page.select_option("[name=a]", "react")
    page.select_option("[name=b]", "rewoo")
    page.locator(".slice a").first.click()
    assert page.inner_text("output") == "24 of 51 episodes"


def test_a_trace_has_an_address_and_works_by_keyboard(page):
    go(page, "Episodes")
    page.select_option("[name=suite]", "週一")
    page.select_option("[name=result]", "any failure")
    page.fill("[name=search]", "OR 8")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector("dialog[open]")
    page.reload()
    assert page.inner_text("#asked h3") == MARKUP
    assert page.locator(".step p").all_inner_texts() == [MARKUP, "sql()\n→ \\x1b[2J台北"]
    assert "The expected text is in the answer, but" in page.inner_text("#columns")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "task=" not in url)
    assert (page.inner_text("output"), page.input_value("[name=search]")) == (
        "1 of 51 episodes",
        "OR 8",
    )
    page.go_back()
    page.wait_for_selector("dialog[open]")


def test_nothing_is_wider_than_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 700})
    for view in ("Pick", "Slices", "Compare", "Details", "Episodes"):
        go(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".episodes a").first.click()
    page.locator(".step").last.scroll_into_view_if_needed()
    for part in ("#close", "#asked h3"):
        box = page.locator(part).bounding_box()
        assert 0 <= box["y"] < 200
        assert box["x"] + box["width"] <= 390


def test_it_follows_dark_mode_and_prints_on_a4(page):
    paper = "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == "rgb(23, 23, 23)"
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert page.evaluate("document.documentElement.scrollWidth") == 688
    assert (page.is_visible("#cost-table"), page.is_visible("#pairs-table")) == (True, False)


def test_only_timed_episodes_give_seconds_and_all_give_tokens(browser, tmp_path):
    episodes = [episode("a"), episode("b", concurrency=8, latency_s=60, input_tokens=300)]
    findings = Findings(load_runs(write_run(tmp_path / "run", episodes)))
    page = browser.new_page(offline=True)
    page.goto(write_documents(findings, {}, tmp_path)[0].as_uri())
    go(page, "Slices")
    assert "timed episodes" in page.inner_text(".slice thead")
    cells = [cell.strip() for cell in page.locator(".slice td").all_inner_texts()]
    assert cells == ["react", "2", "1", "100%", "2.0", "1.0", "210"]
    page.close()


def test_unsure_answers_are_a_range_and_a_result_but_no_failure(browser, tmp_path):
    episodes = [
        *(episode(task, pattern="terse") for task in "ab"),
        episode("a", correct=None, unsure=True),
        episode("b", correct=False),
    ]
    [path, _] = write_documents(
        Findings(load_runs(write_run(tmp_path / "run", episodes))), {}, tmp_path
    )
    page = browser.new_page(offline=True)
    page.goto(path.as_uri())
    go(page, "Compare")
    said = page.inner_text("#explored")
    assert "0-50%" in said
    assert "terse did better on 1, and react on 0. Unsure answers leave 1 open." in said
    go(page, "Episodes")
    for result in ("unsure", "any failure"):
        page.select_option("[name=result]", result)
        assert page.inner_text("output") == "1 of 4 episodes"
    page.close()
