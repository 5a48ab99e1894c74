"""The page in a real Chromium, by the keyboard."""

import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from steadfit._storage.model import load_model
from tests.browser import find_chromium
from tests.review.kit import TRUE, answer_truly, call, finished, fit, ranked, read_csv, served

MARKUP = "<img src=x onerror=alert(1)>"
TOPICS = ["card_arrival", "card_fee", "cash_limit", "exchange_rate", "lost_phone", "pin_blocked"]
TOPICS += ["refund_late", "top_up_failed", "transfer_déjà_vu", MARKUP]
PATIENCE = 120_000  # Milliseconds, which only a failure takes.
UNTIL_IDLE = """async () => {
  while (document.querySelector("[aria-busy=true]")) await new Promise((go) => setTimeout(go, 20));
}"""


@pytest.fixture(scope="module")
def tab():
    """One for all tests, as a new window costs Chromium seconds. With the faults seen in it."""
    expect.set_options(timeout=PATIENCE)
    flags, faults = ["--disable-gpu", "--disable-software-rasterizer"], []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium(), args=flags) as browser,
    ):
        context = browser.new_context()
        context.set_default_timeout(PATIENCE)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        context.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield context.new_page(), faults


@pytest.fixture
def page(tab):
    """No script may fail, break the policy, open a dialog, or ask another host for anything."""
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 920, "height": 600})
    yield page
    assert faults == []


def visit(page, link):
    page.goto(link)
    page.wait_for_selector("#choices button")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        page.evaluate(UNTIL_IDLE)


def decide(page, review, true):
    """Give the present row its true class, with one key, once the page has caught up with it."""
    state = review.state()
    row, given = state["question"]["row"], state["question"]["given"]
    expect(page.locator("#row-name")).to_have_text(
        re.compile(rf"^Row {state['question']['name']}( ·|$)")
    )
    press(page, "Enter" if true[row] == given else str(state["classes"].index(true[row]) + 1))
    assert review.answers.checked[row] == true[row]


def finish(page, review):
    press(page, "Control+Enter")
    expect(page.locator("#outcome")).to_contain_text(re.compile("Fitting again|The new model"))
    press(page, "[")  # The fit goes on behind the other views.
    assert finished(review)["status"] == "done"
    press(page, "]")
    expect(page.locator("#outcome")).to_contain_text("The new model is in model-reviewed,")
    expect(page.frame_locator("iframe").locator("h1")).to_contain_text("How well the model")
    return load_model(Path("model-reviewed"))


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def test_a_table_from_the_first_row_to_the_new_model(table, page, tiny_effort):
    before = {path: path.read_bytes() for path in Path("model").iterdir()}
    with served() as (review, links):
        visit(page, links.once)
        figures = page.locator("#figures")
        expect(figures).to_contain_text("Not measured")
        expect(figures).to_contain_text("as agreement with the labels as given")
        expect(page.locator("#similar li")).to_have_count(4)
        columns = page.locator("#content dt").all_inner_texts()
        assert (columns[0] in ("size", "weight"), columns[-1]) == (True, "note")
        expect(page.locator("#choices .suggested")).to_have_count(1)
        decide(page, review, TRUE)
        expect(page.locator("#reason")).to_contain_text("Random")
        expect(page.locator("#choices .suggested, #similar li")).to_have_count(0)
        for _ in range(3):
            decide(page, review, TRUE)
        answer_truly(review, 56)
        expect(figures).to_contain_text(re.compile(r"about \d+ left"))
        expect(figures.get_by_text("measured on the checked rows")).to_have_count(2)
        expect(page.locator("#advice")).to_contain_text("Another 50 checks should find")
        decide(page, review, TRUE)
        expect(figures.locator("svg")).to_have_count(2)

        new, old = finish(page, review), load_model(Path("model"))
        expect(page.locator("#outcome .tiles div")).to_have_count(3)
        score = new.performance.assessments[0].score.value
        expect(page.locator("#outcome .main b")).to_have_text(f"{score:.1%}")
        expect(page.locator("#outcome .verdict")).to_have_text(review.state()["fitting"]["verdict"])
        assert (new.summary.config, new.summary.n_checked) == (old.summary.config, 61)
        assert {path: path.read_bytes() for path in Path("model").iterdir()} == before
        expect(page.locator("#finish")).to_be_disabled()
        with page.expect_download() as download:
            page.press("#download", "Enter")
        expected = read_csv("data.csv")
        for row in review.answers.checked:
            expected.loc[row, "label"] = TRUE[row]
        assert download.value.suggested_filename == "data-corrected.csv"
        assert read_csv(download.value.path()).equals(expected)


def test_texts_in_many_classes_from_the_first_row_to_the_new_model(folder, page, tiny_effort):
    rng, true = np.random.default_rng(0), np.resize(TOPICS, 130)
    filler = rng.choice(["please", "can", "you", "help", "me", "with", "this"], (130, 5))
    script = "<script>alert(2)</script>"
    texts = [f"{' '.join(x)} {topic} {script}" for x, topic in zip(filler, true, strict=True)]
    texts[7] += " and so on" * 200 + " to the very end"
    given = np.where(np.arange(130) == 7, TOPICS[0], true)
    pd.DataFrame({"text": texts, "label": given}).to_csv("data.csv", index=False)
    fit("data.csv", "--target", "label", "--encoder", "none")
    with served() as (review, links):
        visit(page, links.page)
        options = page.locator("#check-search li")

        def answer_by(typed, *keys):
            row = review.state()["question"]["row"]
            page.keyboard.type(typed)
            press(page, *keys)
            return review.answers.checked.get(row)

        question = review.state()["question"]
        assert page.text_content("#content") == texts[question["row"]]
        assert answer_by("", "1") == question["likeliest"][0]
        expect(page.locator("#choices button")).to_have_count(1)  # A random row offers no class.
        assert answer_by("tuf", "Enter") == "top_up_failed"
        assert answer_by("fee ca", "Enter") == "card_fee"
        assert answer_by("card", "ArrowDown", "Enter") == "card_arrival"
        assert answer_by("DEJA", "Enter") == "transfer_déjà_vu"
        assert answer_by("<img", "Enter") == MARKUP
        expect(page.locator("#check-view .status")).to_contain_text(MARKUP)
        assert answer_by("/") is None
        expect(options).to_have_text(review.state()["classes"])
        assert answer_by("spam 2", "Enter", "Enter") is None  # A typo adds no class.
        assert answer_by("", "ArrowDown", "Enter") == "spam 2"

        name = page.text_content("#row-name")
        press(page, "ArrowRight")
        assert read_csv()["checked"].iloc[-1] == "skip"
        press(page, "ArrowLeft")
        assert (page.text_content("#row-name"), len(read_csv())) == (name, 7)
        assert "spam 2" in finish(page, review).predictor.classes

        page.set_viewport_size({"width": 360, "height": 640})
        page.emulate_media(color_scheme="dark")
        for _ in ("check", "list", "result"):
            press(page, "]")
            assert overflow(page) <= 0
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 23, 30)"
        assert page.locator("main img, main script").count() == 0


def test_images_from_the_first_row_to_the_new_model(folder, page, image_encoder, tiny_effort):
    rng, names = np.random.default_rng(0), ["red", "green", "blue"]
    for row in range(45):
        path = Path("photos", names[(row + (row % 11 == 0)) % 3], f"{row} {names[row % 3]}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(128, size=(16, 16, 3)) + 127 * np.eye(3)[row % 3]
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    fit("photos", "--encoder", image_encoder)
    with served("photos") as (review, links):
        true = [Path(name).stem.split()[1] for name in review.source.ids]
        visit(page, links.page)
        expect(page.locator("#content img")).to_have_js_property("naturalWidth", 16)
        expect(page.locator("#similar img").last).to_have_js_property("naturalWidth", 16)
        for _ in range(4):
            decide(page, review, true)
        assert finish(page, review).summary.n_checked == 4

        # Whatever takes an image's place is not served.
        row = review.state()["question"]["row"]
        Path("photos", review.source.ids[row]).write_text("private")
        for path in (f"{row}/0/large", "45/0/large", "0/1/large"):
            reply = call(f"{links.page}image/{path}")
            assert (reply.status, b"private" in reply.content) == (404, False)
        visit(page, links.page)
        expect(page.locator("#content")).to_have_text("The image cannot be read.")


def test_the_list_decides_many_rows_and_changes_earlier_answers(table, page):
    def show(kind):
        page.select_option("#show", kind)
        press(page, "Escape")

    with served() as (review, links):
        visit(page, links.page)
        rows, first = page.locator("#rows li"), review.state()["question"]
        press(page, "=")
        expect(rows.first).to_contain_text(f"Row {first['name']}")
        assert set(rows.locator("b").all_inner_texts()) == {first["given"]}
        press(page, "Shift+ArrowDown", "ArrowDown", "Space", "m", "i", "Enter")
        assert read_csv()["checked"].tolist() == ["middling"] * 3
        ranked(review)
        press(page, "Control+z")
        assert not Path("checks.csv").exists()
        ranked(review)  # The mix-ups go by the ranking.

        show("open")
        page.select_option("#mix-up", index=1)
        press(page, "Escape")
        option = page.locator("#mix-up option:checked").inner_text()
        given, suggested, size = re.fullmatch(r"(\w+) → (\w+) \((\d+)\)", option).groups()
        press(page, "Control+a", "Shift+Enter")
        saved = read_csv()[["given", "checked", "reason"]].to_numpy().tolist()
        assert saved == [[given, suggested, "suspect"]] * int(size)

        show("corrected")
        expect(rows).to_have_count(int(size))
        press(page, "Enter")
        expect(rows).to_have_count(int(size) - 1)
        assert read_csv()["checked"].tolist().count(given) == 1

        page.select_option("#given", index=0)
        press(page, "Escape", "[")
        name = page.text_content("#row-name")
        press(page, "ArrowRight", "]")
        show("skipped")
        press(page, "Shift+Enter")
        expect(page.locator("#question")).to_be_visible()
        expect(page.locator("#row-name")).to_have_text(name)


def test_a_reload_a_second_tab_and_a_full_disk_lose_no_answer(table, page, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with served() as (review, links):
        visit(page, links.page)
        page.keyboard.down("Enter")
        press(page, "Shift")
        page.keyboard.down("Enter")  # A held key decides one row.
        page.keyboard.up("Enter")
        name = page.text_content("#row-name")
        page.reload()
        expect(page.locator("#row-name")).to_have_text(name)
        assert len(read_csv()) == 1

        behind = page.context.new_page()
        behind.route(re.compile(r"state\?since=\d"), lambda route: route.fulfill(status=204))
        visit(behind, links.page)
        press(page, "1")
        press(behind, "2")
        expect(behind.locator("#alerts")).to_contain_text("answered 'common' elsewhere")
        press(behind, "3")
        expect(page.locator("#figures b").first).to_have_text("3")
        behind.close()
        assert read_csv()["checked"].tolist()[1:] == ["common", "rare"]

        name, saved = page.text_content("#row-name"), Path("checks.csv").read_bytes()
        with monkeypatch.context() as full:
            full.setattr(os, "fsync", no_space)
            press(page, "Enter")
        expect(page.locator("#alerts")).to_contain_text("Not saved")
        expect(page.locator("#alerts")).to_contain_text("No space left")
        assert (page.text_content("#row-name"), Path("checks.csv").read_bytes()) == (name, saved)
        assert sorted(os.listdir()) == ["checks.csv", "data.csv", "model"]
        press(page, "Enter")
        expect(page.locator("#alerts")).to_be_empty()
        assert len(read_csv()) == review.state()["tally"]["checked"] == 4

        monkeypatch.setattr("steadfit.cli._reviewed.fit_data", no_space)
        press(page, "Control+Enter")
        expect(page.locator("#outcome")).to_contain_text("No space left")
        expect(page.locator("#finish")).to_be_enabled()


def test_a_killed_server_is_reported_and_the_next_one_resumes(table, page):
    command = [sys.executable, "-m", "steadfit", "review", "model", "data.csv", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            visit(page, process.stdout.readline().strip())
            press(page, "1", "2", "3")
        finally:
            process.kill()
    name = page.text_content("#row-name")
    press(page, "Enter")
    expect(page.locator("#alerts")).to_contain_text("The server does not answer")
    expect(page.locator("#alerts")).to_contain_text("may not have been saved")
    assert read_csv()["checked"].tolist() == ["common", "middling", "rare"]
    with served() as (_, links):
        visit(page, links.page)
        expect(page.locator("#figures b").first).to_have_text("3")
        expect(page.locator("#row-name")).to_have_text(name)
