"""The page, in real Chromium."""

import csv
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from spebert_tf.data.projects import read_project
from tests.labelling.files import LABELS, gold_of, texts, write_messages

SCRIPT = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback])


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or if anything is asked of another address."""
    with browser.new_context() as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors
    assert all(url.startswith("http://127.0.0.1:") for url in urls)


@pytest.fixture
def file(tmp_path):
    return write_messages(tmp_path / "messages.csv", texts(120))


def press(page, *keys):
    """Answers the text that is shown, waits for the next one, and returns the first."""
    text = page.locator(".question .text").text_content()
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(".question .text")).not_to_have_text(text)
    return text


def stored(user):
    project = read_project(user.folder)
    return dict([*project.chosen, *project.sample.values()])


def go_to(page, view):
    page.get_by_role("link", name=view, exact=True).click()


def test_the_keyboard_picks_filters_adds_skips_and_undoes(start, page, file):
    user = start(file, labels=",".join([LABELS, *(f"topic {n}" for n in range(150))]))
    page.goto(user.url)
    second = page.locator(".picker .name").nth(1).text_content()
    wanted = {press(page, "2"): (second,)}
    wanted[press(page, *"topic 142", "Enter")] = ("topic 142",)
    wanted[press(page, "0")] = ()
    press(page, "ArrowRight")
    expect(page.get_by_role("heading", name="Spot check")).to_be_visible()
    expect(page.locator(".picker .active, .picker .meter")).to_have_count(0)
    page.keyboard.press("Enter")  # There is no suggestion to accept.
    undone = press(page, "1")
    waiting = page.locator(".question .text").text_content()
    page.reload()
    assert press(page, "ArrowLeft") == waiting
    assert press(page, *"brand new", "Enter") == undone
    assert stored(user) == wanted | {undone: ("brand new",)}

    page.get_by_label("A text can have several labels").check()
    expect(page.get_by_role("button", name="Save")).to_be_visible()
    both = press(page, *"foo", "Enter", *"trav", "Enter", "Enter")
    assert stored(user)[both] == ("food", "travel")


def test_a_file_without_labels_goes_from_groups_to_a_download(start, page, file):
    user = start(file)
    page.goto(user.url)
    for word in ("the", "and", "was"):
        group = page.locator(".group", has_text=f"{word} {word}").first
        group.get_by_placeholder("Name this group").fill(gold_of(word)[0])
        page.keyboard.press("Enter")
        expect(group).to_contain_text(f"as “{gold_of(word)[0]}”")
    page.get_by_role("link", name="Start labelling, with 3 labels").click()
    page.get_by_label("Ask only spot checks").check()
    for _ in range(7):
        press(page, *gold_of(page.locator(".question .text").text_content())[0], "Enter")
    go_to(page, "Progress")
    expect(page.locator(".figure")).to_have_text("100%")
    expect(page.get_by_role("img", name="Accuracy was")).to_be_visible()
    go_to(page, "Finish")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [[row["label"]] for row in rows] == list(map(gold_of, texts(120)))


def test_rows_are_labelled_together_and_labels_merged(start, page, file):
    user = start(file, labels=LABELS)
    page.goto(f"{user.url}/#rows")
    page.get_by_label("Search the texts").fill("q")
    expect(page.locator(".list li")).to_have_count(4)
    page.get_by_label("Select every text").check()
    page.get_by_role("button", name="Label 4 texts").click()
    page.keyboard.type("film\n")
    expect(page.locator(".list .chip.good")).to_have_text(["film"] * 4)
    page.get_by_label("Search the texts").fill("no such words")
    expect(page.get_by_text("No text matches")).to_be_visible()
    go_to(page, "Label list")
    page.get_by_label("Merge film").click()
    page.get_by_role("dialog").get_by_role("button", name="Merge").click()
    expect(page.locator(".list li", has_text="food")).to_contain_text("4 texts")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".list li", has_text="film")).to_contain_text("4 texts")


def test_markup_stays_text_and_every_view_fits_a_narrow_window(start, page, tmp_path):
    messages = [f"{SCRIPT} {letter * 90}" for letter in "abcdef"]
    user = start(write_messages(tmp_path / "<i>m.csv", messages))
    user.post("label_list/add", name=SCRIPT, description=SCRIPT)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(user.url)
    for view in ("Label", "Rows", "Groups", "Label list"):
        go_to(page, view)
        expect(page.get_by_role("link", name=view, exact=True)).to_have_attribute(
            "aria-current", "page"
        )
        expect(page.locator("main")).to_contain_text(SCRIPT)
        assert page.locator("main img, h1 i").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_page_asks_for_the_key_and_outlives_a_restart(start, page, file):
    user = start(file, labels=LABELS, api_key="secret")
    page.goto(user.url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    page.get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    press(page, "1")
    start.stop()
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    user = start(file, port=int(user.url.rpartition(":")[2]))
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    press(page, "1")
    assert len(stored(user)) == 2
