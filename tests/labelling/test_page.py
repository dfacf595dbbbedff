"""The page, in real Chromium."""

import csv
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from spebert_tf.data.project_view import read_project
from tests import toys
from tests.labelling.files import LABELS, gold_of, texts, write_messages
from tests.labelling.hands import (
    go_to,
    listed,
    on_key,
    open_tab,
    option,
    press,
    search,
    settle,
    shown,
    slow,
    stop_the_clock,
)
from tests.labelling.test_training import train

SCRIPT = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"
TEXTS = texts(120)


def button(page, name):
    return page.get_by_role("button", name=name)


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value


def test_the_keyboard_picks_filters_adds_skips_and_undoes(start, page, file):
    user = start(file, labels=",".join([LABELS, *(f"topic {n}" for n in range(150))]))
    page.goto(user.url)
    second = on_key(page, "2")
    assert second == page.locator(".picker .name").nth(1).text_content()
    wanted = {press(page, "2"): {second}}
    wanted[press(page, *"topic 142", "Enter")] = {"topic 142"}
    wanted[press(page, "0")] = set()
    press(page, "ArrowRight")
    expect(page.get_by_role("heading", name="Spot check")).to_be_visible()
    expect(page.locator(".picker .active, .picker .meter")).to_have_count(0)
    press(page, "Enter")  # There is no suggestion to accept.
    undone = press(page, "1")
    waiting = shown(page)
    with page.expect_response(re.compile("/api/release")):
        page.evaluate("dispatchEvent(new Event('pagehide'))")
    page.reload()
    assert press(page, "ArrowLeft") == waiting
    assert press(page, *"brand new", "Enter") == undone
    assert user.stored() == wanted | {undone: {"brand new"}}

    page.get_by_label("A text can have several labels").click()
    expect(button(page, "Save")).to_be_visible()
    both = press(page, *"foo", "Enter", *"trav", "Enter", "Enter")
    assert user.stored()[both] == {"food", "travel"}


def test_a_file_without_labels_goes_from_groups_to_a_download(start, page, file):
    user = start(file)
    page.goto(user.url)
    for word in ("the", "and", "was"):
        group = page.locator(".group", has_text=f"{word} {word}").first
        group.get_by_placeholder("Name this group").fill(gold_of(word)[0])
        page.keyboard.press("Enter")
        expect(group).to_contain_text(f"as “{gold_of(word)[0]}”")
    go_to(page, "Finish")
    expect(page.get_by_text("The other rows stay blank")).to_be_visible()
    rows = csv.DictReader(downloaded(page, "Download as CSV").path().read_text().splitlines())
    assert {row["message"]: {row["label"]} for row in rows if row["label"]} == user.stored()

    go_to(page, "Label")
    page.get_by_label("Ask only spot checks").check()
    for _ in range(7):
        press(page, *gold_of(shown(page))[0], "Enter")
    go_to(page, "Progress")
    expect(page.locator(".figure")).to_have_text("100%")
    expect(page.locator("main")).to_contain_text("commonest answer scores")
    expect(page.get_by_role("img", name="Accuracy was")).to_be_visible()
    go_to(page, "Finish")
    expect(page.get_by_label("100% of them are right")).to_be_checked()
    download = downloaded(page, "Download as CSV")
    rows = csv.DictReader(download.path().read_text().splitlines())
    assert [[row["label"]] for row in rows] == list(map(gold_of, TEXTS))
    assert download.suggested_filename == "messages.labelled.csv"


def test_markup_stays_text_and_every_view_fits_a_narrow_window(start, page, tmp_path):
    messages = [f"{SCRIPT} {letter * 90}" for letter in "abcdef"]
    user = start(write_messages(tmp_path / "<i>m.csv", messages), raw_text=True)
    user.post("label_list/add", name=SCRIPT, description=SCRIPT)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(user.url)
    for view in ("Label", "Rows", "Groups", "Label list"):
        go_to(page, view)
        expect(page.locator("main")).to_contain_text(SCRIPT)
        assert page.locator("main img, h1 i").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


# Two tabs, and a restart


def test_a_tab_cannot_overwrite_labels_that_it_has_not_seen(start, page, file):
    user = start(file, labels=LABELS, multi_label=True)
    page.goto(user.url)
    text, other = shown(page), open_tab(page, f"{user.url}/#rows")
    search(other, text)
    listed(other, text).get_by_role("button").click()
    press(page, *"food", "Enter", *"travel", "Enter", "Enter")
    other.keyboard.type("film\n\n")
    expect(other.get_by_role("dialog")).to_contain_text("Nothing was saved")
    expect(other.get_by_role("option", checked=True)).to_have_count(2)
    assert user.stored() == {text: {"food", "travel"}}
    other.keyboard.type("film\n\n")
    expect(other.get_by_role("dialog")).to_have_count(0)
    assert user.stored() == {text: {"food", "travel", "film"}}
    expect(page.locator(".recent .chip")).to_have_text(["food", "travel", "film"])

    text = shown(page)
    user.post("labels", row=TEXTS.index(text) + 1, labels=["film"])
    expect(page.get_by_text("changed elsewhere, and now has “film”")).to_be_visible()
    assert press(page, "0") == text != shown(page)
    expect(page.get_by_text("Nothing was saved")).to_be_visible()
    assert user.stored()[text] == {"film"}


def test_only_one_of_two_tabs_names_a_group(start, page, file):
    user = start(file)
    page.goto(user.url)
    other = open_tab(page, user.url)
    ours, theirs = (tab.locator(".group").first for tab in (page, other))
    with slow(other, "labels", on_the_way=True) as sent:
        theirs.get_by_placeholder("Name this group").fill("second")
        other.keyboard.press("Enter")
        sent()
        ours.get_by_placeholder("Name this group").fill("first")
        page.keyboard.press("Enter")
        expect(ours).to_contain_text("as “first”")
    expect(other.locator("#toast")).to_contain_text("Nothing was saved")
    expect(theirs.locator(".chip")).to_have_text(["first"] * 5)
    assert user.counts() == {"first": 5}


def test_the_list_of_labels_never_moves_under_a_hand(start, page, file):
    user = start(file, labels=LABELS)
    with slow(page, "next") as asked:
        page.goto(user.url)
        asked()
        expect(page.locator(".picker li")).to_have_count(0)
    first, second = on_key(page, "1"), on_key(page, "2")
    user.post("label_list/delete", name=first)
    user.post("label_list/add", name="1st class")
    expect(option(page, "1st class")).to_be_visible()
    expect(option(page, first)).to_contain_text("no longer a label")
    assert on_key(page, "2") == second
    assert press(page, "1") == shown(page)
    expect(page.get_by_text("has been renamed, merged or deleted")).to_be_visible()
    assert not user.stored() and first not in user.counts()


def test_labels_follow_their_texts_when_the_file_is_sorted_meanwhile(start, page, file):
    user = start(file, labels=LABELS)
    page.goto(user.url)
    asked, other = shown(page), open_tab(page, f"{user.url}/#rows")
    in_dialog, gone = [text for text in TEXTS if text != asked][:2]
    listed(other, in_dialog).get_by_role("button").click()
    start.stop()
    page.keyboard.press("0")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    user = start(write_messages(file, sorted(set(TEXTS) - {gone})), port=user.port)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert press(page, *"food", "Enter") == asked
    option(other, "film").click()
    expect(listed(other, in_dialog).locator(".chip")).to_have_text("film")
    expect(listed(other, gone)).to_contain_text("No longer in the file")
    assert user.stored() == {asked: {"food"}, in_dialog: {"film"}}


def test_the_page_asks_for_the_key_whose_digits_label_nothing(start, page, file):
    user = start(file, labels=LABELS, api_key="k123")
    page.goto(user.url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    page.get_by_label("API key").fill("k123")
    page.keyboard.press("Enter")
    first = press(page, "0")
    user = start(file, port=user.port, api_key="k123")
    expect(page.get_by_label("API key")).to_be_visible()
    page.get_by_label("API key").press_sequentially("k123\n")
    expect(page.locator(".question .text")).to_be_visible()
    second = press(page, "0")
    assert user.stored() == {first: set(), second: set()}


# Quick hands, and slow replies


@pytest.mark.parametrize("again", ["click", "Enter", "1", "ArrowRight"])
def test_what_comes_before_a_text_can_be_read_is_not_for_it(start, page, file, again):
    user = start(file, labels=LABELS)
    page.clock.install()
    page.goto(user.url)
    text, name = shown(page), on_key(page, "1")
    stop_the_clock(page)
    place = option(page, name).bounding_box()
    page.mouse.click(place["x"] + 50, place["y"] + 10)
    expect(page.locator(".question .text")).not_to_have_text(text)
    following = page.locator(".question .text").text_content()
    if again == "click":
        page.clock.run_for(400)  # A slow double click.
        settle(page)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    else:
        page.keyboard.press(again)
        expect(page.get_by_text("came too soon")).to_be_visible()
    page.clock.resume()
    assert shown(page) == following
    assert user.stored() == {text: {name}} and not user.get("status")["skipped"]


def test_two_quick_enters_store_a_group_once_under_the_name_that_it_shows(start, page, file):
    user = start(file, labels=LABELS)
    user.post("label_list/merge", name="travel", into="food")
    page.goto(f"{user.url}/#groups")
    group = page.locator(".group").first
    group.get_by_role("checkbox").first.uncheck()
    with slow(page, "labels"):
        group.get_by_placeholder("Name this group").press_sequentially("travel\n\n")
    expect(group).to_contain_text("Labelled 4 texts as “travel”")
    assert user.counts() == {"food": 0, "film": 0, "travel": 4}
    button(page, "Undo").click()
    expect(group.locator(".chip")).to_have_count(0)
    expect(group.get_by_text("Labelled 4 texts")).to_be_hidden()
    assert not user.stored()


@pytest.mark.parametrize("name", ["refund", "2fa"])
def test_what_is_typed_while_a_text_loads_is_kept_whole(start, page, file, name):
    user = start(file, labels=LABELS)
    page.goto(user.url)
    first = shown(page)
    with slow(page, "next"):
        page.keyboard.type(f"food\n{name}\n")
    second = press(page, "Enter")
    assert user.stored() == {first: {"food"}, second: {name}}


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_new_name_may_start_with_a_digit(start, page, file, multi_label):
    user = start(file, labels=LABELS, multi_label=multi_label)
    page.clock.install()
    page.goto(user.url)
    text = shown(page)
    stop_the_clock(page)
    page.keyboard.type("2fa\n")
    page.clock.resume()
    press(page, "Enter")
    expect(page.get_by_text("Did you mean “2fa”?")).to_be_visible()
    press(page, "ArrowDown", "Enter")
    expect(page.locator(".question .text")).to_have_text(text)
    press(page, *["Enter"] * (1 + multi_label))
    assert user.stored() == {text: {"2fa"}} and "fa" not in user.counts()
    second = press(page, *"2fa", *["Enter"] * (1 + multi_label))
    assert user.stored()[second] == {"2fa"}

    go_to(page, "Rows")
    stop_the_clock(page)
    third = next(own for own in TEXTS if own not in (text, second))
    listed(page, third).get_by_role("button").click()
    page.keyboard.type("3d\n")
    if multi_label:
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.get_by_role("option", checked=True)).to_have_count(0)
        page.keyboard.type("\n\n")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert user.stored()[third] == {"3d"}


def test_a_digit_stores_the_rating_that_it_names(start, page, file):
    user = start(file, labels=",".join(map(str, range(11))))
    page.goto(user.url)
    ways = {"7": ["7"], "0": ["0"], "10": [*"10", "Enter"], "1": ["1", "Enter"]}
    assert {press(page, *keys): {name} for name, keys in ways.items()} == user.stored()


def test_a_label_that_was_unticked_is_not_saved(start, page, file):
    user = start(file, labels=LABELS, multi_label=True)
    page.goto(user.url)
    assert press(page, "1", "1", "Enter") == shown(page)
    expect(page.get_by_text("Tick a label")).to_be_visible()
    assert not user.stored()


# Rows and Groups


def test_a_label_is_added_to_many_rows_or_taken_off_and_the_rest_stay(start, page, file):
    user = start(file, labels=LABELS, multi_label=True)
    user.post("labels", rows=[1, 2], labels=["food", "film"])
    page.goto(f"{user.url}/#rows")
    for text in TEXTS[:3]:
        listed(page, text).get_by_role("checkbox").check()
    search(page, TEXTS[99])
    listed(page, TEXTS[99]).get_by_role("checkbox").check()
    expect(button(page, "Untick all")).to_contain_text("3 not listed here")
    button(page, "Label 4 texts").click()
    page.keyboard.type("urgent\n")
    option(page, "film").dblclick()  # From some texts to all, and then to none.
    button(page, "Save").click()
    expect(page.locator("#toast")).to_contain_text("4 texts: added “urgent”, and took off “film”")
    both, one = {"food", "urgent"}, {"urgent"}
    assert user.stored() == {TEXTS[0]: both, TEXTS[1]: both, TEXTS[2]: one, TEXTS[99]: one}
    listed(page, TEXTS[99]).get_by_role("button").click()
    button(page, "Take all labels off").click()
    expect(page.locator("#tally")).to_have_text("3 of 120 labelled")
    assert TEXTS[99] not in user.stored()


def test_show_more_misses_no_row_after_the_listed_ones_are_labelled(start, page, file):
    user = start(file, labels=LABELS)
    page.goto(f"{user.url}/#rows")
    page.get_by_label("Who labelled it").select_option("model")
    settle(page)
    page.get_by_label("Select every text").check()
    button(page, "Label 50 texts").click()
    page.keyboard.press("3")
    expect(page.locator(".list .chip.good")).to_have_text(["film"] * 50)
    for rows in (100, 120):
        button(page, "Show more").click()
        expect(page.locator(".list li .prose")).to_have_text(TEXTS[:rows])
    search(page, "no such words")
    expect(page.get_by_text("No text matches")).to_be_visible()


def test_a_group_shows_the_whole_of_each_ticked_text(start, page, tmp_path):
    long = [f"{text} {'and so on ' * 150}end" for text in texts(6)]
    user = start(write_messages(tmp_path / "m.csv", long))
    page.goto(user.url)
    prose = page.locator(".group .prose").first
    expect(prose).to_contain_text("end")
    own, row = prose.bounding_box(), page.locator(".group li").first.bounding_box()
    assert 300 < own["height"] <= row["height"]


# Undo


def test_undo_says_when_it_takes_nothing_back_and_never_jams(start, page, file):
    user = start(file, labels=LABELS)
    page.goto(user.url)
    first, second, third = (press(page, "0") for _ in range(3))
    with page.expect_popup() as copy:  # It gets this tab's history, as a duplicate does.
        page.evaluate("() => { open(location.href) }")
    user.post("labels", row=TEXTS.index(second) + 1, labels=["film"])
    press(page, "ArrowLeft")
    for words in ("taken back already", "has been changed again", "Took back none of these"):
        press(copy.value, "ArrowLeft")
        expect(copy.value.get_by_text(words)).to_be_visible()
    assert user.stored() == {second: {"film"}}
    assert (shown(page), shown(copy.value)) == (third, first)


def test_a_merge_can_be_undone_at_any_later_time(start, page, file):
    user = start(file, labels=LABELS)
    user.post("labels", rows=[1, 2], labels=["film"])
    page.goto(f"{user.url}/#labels")
    page.get_by_label("Merge film").click()
    button(page.get_by_role("dialog"), "Merge").click()
    expect(page.locator(".list li", has_text="food").first).to_contain_text("2 texts")
    user = start(file, port=user.port)
    page.reload()
    page.get_by_label("Bring back film").click()
    expect(page.locator(".list li", has_text="film")).to_contain_text("2 texts")


# A file's own labels, and finishing


def test_a_fully_labelled_file_gets_spot_checks_of_its_labels(start, page, tmp_path):
    rows = [("text", "label"), *((text, gold_of(text)[0]) for text in TEXTS)]
    user = start(toys.write_csv(tmp_path / "full.csv", rows))
    page.goto(user.url)
    button(page, "Spot-check the file's own labels").click()
    expect(page.get_by_role("heading", name="Spot check")).to_be_visible()
    expect(page.locator(".picker .active, .picker .about:not(:empty)")).to_have_count(0)
    for _ in range(4):
        press(page, *gold_of(shown(page))[0], "Enter")
    press(page, "0")
    expect(page.get_by_text("You agreed with 80%")).to_be_visible()


def test_a_review_counts_every_fix_and_downloads_the_corrected_file(
    start, page, toy_encoder, tmp_path
):
    rows = [[f"@user {text}", gold_of(text)[0]] for text in texts(90)]
    wrong = [[text, "film" if n == 30 else label] for n, (text, label) in enumerate(rows)]
    file = toys.write_csv(tmp_path / "train.csv", [("text", "label"), *wrong])
    user = start(None, model_dir=train(file, tmp_path / "run", bert_model=toy_encoder).folder)
    page.goto(user.url)
    assert press(page, "Enter") == rows[30][0]
    expect(page.get_by_text("That was the last suspect")).to_be_visible()
    go_to(page, "Rows")
    listed(page, rows[0][0]).get_by_role("button").click()
    option(page, "travel").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    go_to(page, "Finish")
    expect(page.locator(".stats")).to_contain_text("2corrected")
    rows[0][1] = "travel"
    corrected = downloaded(page, "Download as CSV").path().read_text()
    assert list(csv.reader(corrected.splitlines()))[1:] == rows


def test_the_main_download_keeps_tweets_exact_and_a_refusal_is_shown(start, page, tmp_path):
    tweets = [f"@user {text}" for text in texts(9)]
    user = start(write_messages(tmp_path / "tweets.csv", tweets), labels=LABELS)
    page.goto(f"{user.url}/#finish")
    expect(page.get_by_text("CSV and TSV would change 9 cells")).to_be_visible()
    downloaded(page, "Download as Excel").save_as(path := tmp_path / "got.xlsx")
    assert [row[1] for row in openpyxl.load_workbook(path).active.values][1:] == tweets

    write_messages(tmp_path / "tweets.csv", [*tweets, "the " * 9000])
    start(tmp_path / "tweets.csv", port=user.port)
    page.reload()
    expect(page.get_by_role("link", name="Download as JSON Lines")).to_be_visible()
    page.get_by_role("link", name="Excel").click()
    expect(page.get_by_text("Nothing was downloaded")).to_be_visible()


def test_a_finished_model_stays_in_view_and_its_age_is_told(start, page, file, monkeypatch):
    user = start(file, labels=LABELS)
    user.answer(50)
    page.goto(f"{user.url}/#finish")
    button(page, "Train in seconds").click()
    expect(page.get_by_text("The model is trained")).to_be_visible(timeout=600_000)
    endless = toys.command_line([], "import time; time.sleep(600)")
    monkeypatch.setattr("spebert_tf.core.processes.module_command", lambda *_: endless)
    button(page, "Train in seconds").click()
    button(page, "Stop").click()
    expect(page.get_by_text("It was stopped")).to_be_visible()
    expect(page.get_by_text("The earlier model is still here")).to_be_visible()
    user.answer(1)
    expect(page.get_by_text("changed since it was trained, when there were 50")).to_be_visible()

    with page.expect_popup() as report:
        page.get_by_role("link", name="Open its report").click()
    expect(report.value.locator("main")).to_contain_text("the spot checks")


def test_a_topic_takes_one_sentiment_and_the_project_trains_as_aspects(start, page, file):
    user = start(file, labels="food:positive,food:negative,staff:positive,staff:negative")
    page.goto(user.url)
    text = shown(page)
    for name in ("food:positive", "staff:negative", "food:negative"):
        option(page, name).click()
    press(page, "Enter")
    wanted = {text: {"food:negative", "staff:negative"}}
    for name in ("food:positive", "staff:positive") * 3:
        option(page, name).click()
        wanted[press(page, "Enter")] = {name}
    assert user.stored() == wanted
    assert read_project(user.folder).training_settings()["problem_type"] == "aspects"
