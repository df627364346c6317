"""The viewer and the report in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support import models
from tests.support.analyst import analyst
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served
from tests.support.viewer import HOSTILE, result_id, viewer


def open_samples(page, site, run):
    page.goto(f"{site.url}/runs")
    page.get_by_role("link", name=run, exact=True).click()
    page.get_by_role("link", name="Samples").click()


def test_the_leaderboard_ranks_with_intervals_and_draws_the_curve(page, site):
    page.goto(site.url)
    board = page.locator("section", has_text="sums")
    expect(board.locator("tbody tr")).to_have_text(
        [
            "step-200 default recorded 200 0.7500 0.5880 to 0.8731 40",
            "step-300 default recorded 300 0.7000 0.5347 to 0.8344 40",
            "step-100 blocked default recorded 100 0.2500 0.1269 to 0.4120 40",
        ],
        use_inner_text=True,
    )
    expect(board.locator(".curves circle")).to_have_text(
        ["Step 100: 0.2500", "Step 200: 0.7500", "Step 300: 0.7000"]
    )
    board.get_by_role("link", name="step-100").click()
    for text in ("failed, blocking", "2 groups", "Provenance", "math-verify"):
        expect(page.locator("main")).to_contain_text(text)


@pytest.mark.parametrize(
    ("only", "rows"), [("wrong", [1]), ("truncated", [2]), ("unparsed", [3]), ("invalid", [4])]
)
def test_samples_are_filtered(page, site, only, rows):
    open_samples(page, site, "odd")
    page.get_by_role("link", name=f"{only} {len(rows)}").click()
    expect(page.locator(".sample header a")).to_have_text([f"Row {row}" for row in rows])


def test_a_search_has_its_own_link_and_pages(page, site):
    open_samples(page, site, "step-200")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".sample")).to_have_count(15)
    page.get_by_label("Group").select_option("odd")
    page.get_by_label("Search").fill("WHAT IS 3")
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_have_text("6 shown")
    page.goto(page.url)
    expect(page.locator(".question")).to_have_text([f"What is {n} + 1?" for n in (3, 31, 33, 35, 37, 39)])
    page.get_by_label("Search").fill("eval_score")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No row matches")).to_be_visible()


def test_two_runs_stand_side_by_side_with_flipped_rows_first(page, site):
    page.goto(site.url)
    page.get_by_role("link", name="step-300").first.click()
    [baseline] = page.locator("option", has_text="step-200").all_inner_texts()
    page.get_by_label("Baseline").select_option(label=baseline)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("main")).to_contain_text("2 of 40 paired rows flipped")
    expect(page.locator("#differences")).to_contain_text("-0.0500")
    assert page.locator(".sample header a").all_inner_texts()[:5] == [f"Row {n}" for n in (29, 29, 30, 30, 1)]


def test_a_models_markup_is_text_in_the_viewer_and_in_the_report(page, site):
    open_samples(page, site, "odd")
    [report] = site.root.glob("runs/default/odd/*/report.html")
    for url in (page.url, report.as_uri()):
        page.goto(url)
        expect(page.locator(".question").first).to_have_text(HOSTILE)
        assert page.locator("main img, main script").count() == 0
        assert page.title() == "odd · evalrun"


def test_pages_fit_a_phone_and_follow_the_dark_scheme(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    open_samples(page, site, "odd")
    first, second = (result_id(site.root, f"step-{step}") for step in (200, 100))
    paths = ("/", "/runs", f"/run?id={second}", f"/compare?a={first}&b={second}")
    for url in (page.url, *(site.url + path for path in paths)):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        cells = page.locator("section td").evaluate_all(
            "all => all.map(td => td.getBoundingClientRect().right)"
        )
        assert max(cells, default=0) <= 360, url
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")


def test_an_empty_folder_and_a_wrong_link_say_so(page, tmp_path):
    with viewer(tmp_path) as url:
        page.goto(url)
        expect(page.get_by_text("No results yet")).to_be_visible()
        assert page.goto(f"{url}/run?id=gone").status == 404
        expect(page.get_by_text("There is no such result")).to_be_visible()
        assert page.goto(f"{url}/playground").status == 404


@pytest.mark.model
def test_likelihoods_verdicts_test_output_and_trajectories_are_shown(page, bench):
    choice = {"question": "Which?", "choices": ["apple", "pear"], "label": 1}
    program = {"question": "Add.", "tests": ["assert add(1, 1) == 2"], "reply": "def add(a, b): return 1 / 0"}
    model = {"name": models.tiny(bench.folder / "model"), "chatTemplate": False}
    assert bench.run(bench.evaluator("key3_q_choices_a", [choice]), name="choice", model=model).summary
    assert bench.run(bench.evaluator("code", [program]), name="code").summary
    (bench.folder / "t.csv").write_text("x\n1\n")
    with ScriptedEndpoint(analyst({"Count": ["print('@n[%d]' % (6 * 7))"]})) as server:
        task = bench.evaluator(
            "data_analysis", [{"question": "Count.", "file": "t.csv", "answers": {"n": "42"}}]
        )
        assert bench.run(task, name="agent", model={"name": "m", "endpoint": {"url": server.url}}).summary
    with ScriptedEndpoint(
        lambda _: chat('{"reasoning": "Both name Paris.", "judgement_result": true}')
    ) as judge:
        row = {"question": "Capital?", "target": "Paris", "reply": "It is Paris."}
        task = bench.evaluator("key2_qa", [row], metrics=["semantic_judge"])
        assert bench.run(task, name="judged", judge=served(judge)).summary
    shown = {
        "choice": ["pear gold", "Question: Which?\nAnswer:"],
        "code": ["ZeroDivisionError"],
        "judged": ["Both name Paris."],
        "agent": ["Output of the code (completed)", "@n[42]"],
    }
    with viewer(bench.folder / "out") as url:
        for run, texts in shown.items():
            page.goto(f"{url}/samples?id={result_id(bench.folder / 'out', run)}")
            for text in texts:
                expect(page.locator(".sample")).to_contain_text(text)


def test_a_search_may_keep_to_one_field(page, site):
    open_samples(page, site, "step-100")
    page.get_by_label("Search").fill("is 0")
    for field, count in (("All fields", 31), ("question", 1), ("reply", 30), ("half", 0)):
        page.get_by_label("Field").select_option(label=field)
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()
        expect(page.locator("#total")).to_have_text(f"{count} shown")


def test_each_row_shows_its_own_prompt_and_the_text_of_its_choice(page, bench):
    rows = [{"question": f"Is {word} nice?", "label": "yes"} for word in ("sun", "rain")]
    task = bench.evaluator("key3_q_choices_a", rows, classes=["yes", "no"], metrics=["letter_acc"])
    with ScriptedEndpoint(lambda request: chat("A" if "sun" in request.text else "B")) as model:
        assert bench.run(task, name="asked", model=served(model)).summary
    rows = [{"question": "Fruit?", "choices": ["fig", "oak", "pear"], "labels": [0, 2], "reply": "A, B"}]
    assert bench.run(bench.evaluator("key3_q_choices_as", rows), name="several").summary
    shutil.rmtree(next((root := bench.folder / "out").glob("runs/default/several/*/plans")))
    with viewer(root) as url:
        page.goto(f"{url}/samples?id={result_id(root, 'asked')}")
        for card, word, answer in zip(
            page.locator(".sample").all(), ("sun", "rain"), ("A. yes", "B. no"), strict=True
        ):
            [sent] = {request.text for request in model.requests if word in request.text}
            assert card.locator(".prompt pre").text_content() == sent
            expect(card.locator("dd").first).to_have_text(answer)
        page.goto(f"{url}/samples?id={result_id(root, 'several')}")
        expect(page.locator("dd").first).to_contain_text(
            '["A. fig", "B. oak"], "gold_set": ["A. fig", "C. pear"]'
        )
        expect(page.locator(".note")).to_contain_text("plans/ folder is deleted")
