"""The report's page, in Chromium."""

import os
import random
import shlex
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner
from made_runs import PATTERNS, episode, lost, made_episodes, write_run
from PIL import Image

from patternbench.analysis import Findings
from patternbench.analysis.breakdown import BY_NAME, BY_OUTCOME, MEANINGS
from patternbench.analysis.load import load_runs
from patternbench.analysis.summary import summarise
from patternbench.cli.results import show
from patternbench.records.episode import Call, Message, ModelStep, ToolStep
from patternbench.report import page as page_module
from patternbench.report import write
from patternbench.report.answer import answer
from patternbench.report.charts import draw_charts
from patternbench.report.tables import by_score
from patternbench.report.write import write_documents, write_report

MARKUP = "</script><img src=x onerror=\"document.title='broken'\"> {{7*7}}"
NAME = "模式 <b>&#=%"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="500"/>'
WARNING = "Some other arm could rank first, but for a few replies that were cut off. " * 2
PHONE = {"width": 390, "height": 700}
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
def visit(browser):
    """Opens a page, and fails on any error in it or any request that it makes."""
    opened, trouble = browser.new_page(offline=True), []
    opened.on("pageerror", lambda error: trouble.append(error))
    opened.on("console", lambda message: trouble.append(message.text))

    def open_at(path, address=""):
        own = ("data:", path.as_uri())
        opened.on("request", lambda asked: asked.url.startswith(own) or trouble.append(asked))
        opened.goto(f"{path.as_uri()}#{address}")
        return opened

    yield open_at
    assert (opened.title(), trouble) == ("patternbench report", [])
    opened.close()


@pytest.fixture
def page(visit, findings, tmp_path):
    charts = {"accuracy-vs-tokens": "A chart", "failures": "Another"}
    for stem in charts:
        (tmp_path / f"{stem}.svg").write_text(SVG)
    return visit(write_documents(findings, charts, tmp_path)[0])


@pytest.fixture
def page_of(visit, tmp_path):
    def open_with(episodes, address):
        found = Findings(load_runs(write_run(tmp_path / "my run", episodes)))
        return visit(write_documents(found, {}, tmp_path)[0], address)

    return open_with


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Six arms with long warnings, and a report with three real charts."""
    folder = tmp_path_factory.mktemp("study")
    episodes = list(made_episodes(patterns=[*PATTERNS, "codeact"], tasks=20))
    stuck = [one for one in episodes if one.pattern == "plan-execute"]
    for one in stuck:
        one.outcome, one.correct = "answered", False
    for one in stuck[:4]:
        one.flags = ["stuck:loop"]
        one.steps.append(ModelStep(role="last-call"))
    stuck[0].correct = True
    stuck[1].failure = "wrong_state"
    stuck[4].outcome, stuck[4].failure = "invalid_output", "loop"
    episodes[-1] = lost(episodes[-1].task, pattern="codeact", reference_calls=2)
    found = Findings(load_runs(write_run(folder / "run", episodes)))
    wanted = ("accuracy-vs-tokens", "tool-calls", "failures")
    with pytest.MonkeyPatch.context() as patch:
        some = (chart for chart in draw_charts(found) if chart[0] in wanted)
        patch.setattr(write, "draw_charts", lambda _: some)
        patch.setattr(write, "answer", lambda _: replace(answer(found), warnings=[WARNING] * 3))
        write_report(found, folder)
    return found, folder / "index.html"


def go(page, view):
    page.click(f"nav >> text={view}")
    page.wait_for_selector(f"[data-shown={view.lower()}]")


def texts(page, selector):
    page.wait_for_selector(selector)
    return page.locator(selector).all_inner_texts()


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (1440, 900)])
def test_the_first_screen_has_the_pick_the_table_and_a_chart(visit, study, width, height):
    found, path = study
    page, given = visit(path), answer(found)
    page.set_viewport_size({"width": width, "height": height})
    assert texts(page, "#recommendation > *") == [given.headline, str(given.confidence)]
    assert page.locator("#warnings p:visible").count() == 2
    assert page.inner_text("#warnings summary") == "More warnings (1)"
    names = [arm.label for arm in by_score(found)]
    assert texts(page, "#standings-table td:first-child") == names != [a.label for a in found.arms]
    assert texts(page, "tr.pick td")[:2] == [found.recommendation.ship.label, "SHIP THIS"]
    assert set(texts(page, "#first dt")) == set(texts(page, "#standings-table td:nth-child(2)"))
    assert texts(page, "header b") == ["arm", "episode"]
    for part in ("#recommendation", "#warnings", "#standings-table", "#first dl", "#first img"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= height, part
        assert box["x"] + box["width"] <= width, part
    # Its labels are of 11 points, which is 14.7 pixels at full size.
    assert 14.7 * page.locator("#first img").evaluate("i => i.width / i.naturalWidth") > 10


def test_the_reasons_are_in_the_details(page):
    reason = page.get_by_text("The pick scored")
    assert not reason.is_visible()
    go(page, "Details")
    assert reason.is_visible()


def test_a_step_has_the_prompt_that_was_sent_and_its_whole_text(page_of):
    system, long = Message(role="system", content=MARKUP), "a row\n" * 5000 + "the end"
    called = Message(role="assistant", content="", calls=[Call(tool="sql")], thinking="Hm.")
    steps = [
        ModelStep(role="agent", prompt=[system, Message(role="user", content="Dropped later")]),
        ModelStep(role="judge", prompt=[Message(role="user", content="Another role's")]),
        ToolStep(tool="sql", content=long),
        ModelStep(role="agent", prompt_kept=1, prompt=[called, Message(role="tool", content=long)]),
    ]
    page = page_of([episode(steps=steps, correct=False)], "task=s/t0")
    page.locator(".prompt summary").last.click()
    assert texts(page, ".message h5") == ["system", "assistant", "tool"]
    assert texts(page, ".message p") == [MARKUP, "(thinking) Hm.\nsql()", long]
    assert "native tool schemas" in page.inner_text(".prompt[open]")
    assert "the end" not in page.inner_text(".step.tool")
    page.click(".step.tool >> text=Show all")
    assert page.inner_text(".step.tool p") == f"sql()\n→ {long}"


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_BYTES_PER_TRACE"])
def test_a_trace_that_does_not_fit_gives_the_command_that_prints_it(page_of, monkeypatch, limit):
    monkeypatch.setattr(page_module, limit, 2000)
    noise = random.Random(0).randbytes(3000).hex()
    steps = [ToolStep(tool="sql", content=f"{noise}\nthe end")]
    episodes = [episode("z's", steps=steps), episode("a")]
    page = page_of(episodes, "view=episodes&task=s/z's")
    assert "all 2 episodes, and the answers and steps of 1," in page.inner_text("#left-out")
    program, command, *arguments = shlex.split(page.inner_text("#columns pre"))
    assert (program, command) == ("patternbench", "show")
    assert "the end" in CliRunner().invoke(show, arguments).stdout


def test_the_filter_loop_finds_every_episode_that_got_stuck(visit, study):
    page = visit(study[1], "view=episodes&arm=plan-execute")
    page.select_option("[name=result]", "loop")
    assert texts(page, ".episodes td:nth-child(4)") == [
        *("right, after getting stuck", "wrong final state, after getting stuck"),
        *("loop", "loop", "loop"),
    ]
    assert page.inner_text(".loops").startswith(
        "4 got stuck and had to give a last answer, and 1 looped and never answered. "
        "By result: 1 right, 1 wrong final state, 3 loop."
    )
    assert texts(page, "#explored dt") == ["wrong final state", "loop"]


def test_a_count_in_the_failures_chart_opens_exactly_its_episodes(visit, study):
    found, path = study
    episodes = found.runs.episodes.assign(cause=found.breakdown.episode_causes)
    # Filters that were set before must not hide any.
    page = visit(path, "view=charts&tag=chain&search=nothing")
    causes = texts(page, "#failures-chart thead a")
    assert {"loop", "server error"} < set(causes) == set(texts(page, "#failures-chart dt"))
    for arm, cause in [("plan-execute", "loop"), *(("all arms", cause) for cause in causes)]:
        own = episodes[episodes["cause"] == cause]
        own = own if arm == "all arms" else own[own["arm"] == arm]
        cell = page.locator(f"#failures-chart tr:has-text('{arm}') td").nth(causes.index(cause))
        assert cell.inner_text() == str(len(own))
        cell.click()
        assert sorted(texts(page, ".episodes td:first-child")) == sorted("s/" + own["task"])
        page.go_back()
    page.click("#failures-chart thead >> text=loop")
    assert texts(page, ".episodes td:nth-child(4)") == ["loop"] * sum(episodes["cause"] == "loop")


def test_every_named_cause_has_a_meaning():
    assert {*BY_NAME.values(), *BY_OUTCOME.values()} <= MEANINGS.keys()


@pytest.mark.parametrize(
    ("address", "left", "right"), [("view=compare", "a", "b"), ("task=s/t0", "left", "right")]
)
def test_changing_the_left_arm_leaves_the_right_one(visit, study, address, left, right):
    page = visit(study[1], address)
    left, right = (page.locator(f"select[name={name}]") for name in (left, right))
    kept = right.input_value()
    for number in range(6):
        old = left.element_handle()
        [chosen] = left.select_option(index=number)
        page.wait_for_function("old => !old.isConnected || !old.closest('dialog')", arg=old)
        assert (left.input_value(), right.input_value()) == (chosen, kept)


def test_the_tool_calls_chart_draws_what_its_labels_say(browser, visit, study):
    source = visit(study[1]).get_attribute("#tool-calls-chart img", "src")
    chart = browser.new_page()
    chart.goto(source)
    labels = chart.locator("text", has_text="(reference").all_text_contents()
    assert len(labels) == 6
    for row, label in enumerate(labels):
        calls, _, reference = label.removesuffix(")").split()
        bar, line = (
            chart.locator(f"#{part}-{row}").evaluate("e => [e.getBBox().x, e.getBBox().width]")
            for part in ("bar", "reference")
        )
        drawn = float(reference) * bar[1] / (line[0] - bar[0])
        assert drawn == pytest.approx(float(calls), abs=0.051)
    chart.close()


def test_scrolling_in_a_trace_leaves_the_list_where_it_is(page):
    go(page, "Episodes")
    page.locator(".episodes a").nth(25).click()
    page.wait_for_selector("dialog[open] .step")
    place = page.evaluate("scrollY")
    assert place > 0
    # Over the trace, past its end, and then over the backdrop.
    for x in (600, 600, 3):
        page.mouse.move(x, 500)
        page.mouse.wheel(0, 5000)
        page.wait_for_function("() => document.querySelector('dialog').scrollTop > 0")
        page.screenshot()  # It waits for a frame, in which the wheel has had its effect.
    assert page.evaluate("scrollY") == place
    page.click("#close")
    assert page.evaluate("scrollY") == place


BROKEN_WORDS = """root => {
  const [walker, broken] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
  for (let node; (node = walker.nextNode()); )
    for (const word of node.data.matchAll(/[a-z]+/gi)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  return broken;
}"""


def test_a_phone_shows_the_expected_answer_and_whole_words(page_of):
    words = "Which representative acknowledged the international reimbursement? " * 12
    asked = {"question": words, "expected": "Josephine Underhill", "tags": ["chain", "medium"]}
    steps = [ToolStep(tool="sql", content=words)] * 9
    episodes = [episode(pattern=name, steps=steps, **asked) for name in ("react", "plan-execute")]
    page = page_of(episodes, "view=episodes")
    page.set_viewport_size(PHONE)
    assert page.locator("main").evaluate(BROKEN_WORDS) == []
    page.locator(".episodes a").first.click()
    for step in (page.locator(".step").first, page.locator(".step").last):
        step.scroll_into_view_if_needed()
        box = page.get_by_text("Josephine Underhill").bounding_box()
        middle = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
        seen = page.evaluate("([x, y]) => document.elementFromPoint(x, y).textContent", middle)
        assert seen == "Expected: Josephine Underhill"
    assert page.locator("dialog").evaluate(BROKEN_WORDS) == []


@pytest.mark.parametrize(("view", "stem"), [("pick", "accuracy-vs-tokens"), ("charts", "failures")])
def test_a_chart_is_saved_as_png_or_svg(visit, study, view, stem):
    page, saved = visit(study[1], f"view={view}"), {}
    for kind in ("png", "svg"):
        with page.expect_download() as download:
            page.click(f"#{stem}-chart >> text={kind}")
        assert download.value.suggested_filename == f"{stem}.{kind}"
        saved[kind] = download.value.path()
    assert saved["svg"].read_bytes() == study[1].with_name(f"{stem}.svg").read_bytes()
    with Image.open(saved["png"]) as ours, Image.open(study[1].with_name(f"{stem}.png")) as file:
        assert (ours.format, ours.width >= file.width) == ("PNG", True)
        assert ours.width / ours.height == pytest.approx(file.width / file.height, rel=0.01)
        darkest, lightest = ours.convert("L").getextrema()
        assert darkest < 60 < 250 < lightest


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


def test_compare_lists_the_left_arm_first(page_of):
    page = page_of([episode(), episode(pattern="rewoo")], "view=compare&a=rewoo&b=react")
    assert texts(page, ".slice td:first-child") == ["rewoo", "react"]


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
    page.set_viewport_size(PHONE)
    for view in ("Pick", "Slices", "Compare", "Charts", "Details", "Episodes"):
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


def test_only_timed_episodes_give_seconds_and_all_give_tokens(page_of):
    episodes = [episode("a"), episode("b", concurrency=8, latency_s=60, input_tokens=300)]
    page = page_of(episodes, "view=slices")
    assert "timed episodes" in page.inner_text(".slice thead")
    cells = [cell.strip() for cell in page.locator(".slice td").all_inner_texts()]
    assert cells == ["react", "2", "1", "100%", "2.0", "1.0", "210"]


def test_unsure_answers_are_a_range_and_a_result_but_no_failure(page_of):
    episodes = [
        *(episode(task, pattern="terse") for task in "ab"),
        episode("a", correct=None, unsure=True),
        episode("b", correct=False),
    ]
    page = page_of(episodes, "view=compare")
    said = page.inner_text("#explored")
    assert "0-50%" in said
    assert "terse did better on 1, and react on 0. Unsure answers leave 1 open." in said
    go(page, "Episodes")
    for result in ("unsure", "any failure"):
        page.select_option("[name=result]", result)
        assert page.inner_text("output") == "1 of 4 episodes"
