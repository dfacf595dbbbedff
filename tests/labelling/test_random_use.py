"""Two tabs act at random. After each act, the store holds what the pages said, and no more."""

import random
import re

import pytest
from playwright.sync_api import expect

from tests.labelling.files import texts, write_messages
from tests.labelling.hands import listed, on_key, open_tab, option, settle, shown, slow

NAMES = ["ant", "bee", "cat", "dog"]
TEXTS = texts(30)


class Ledger:
    """What a person would note down from the page, by the manual's rules."""

    def __init__(self):
        self.acts = []  # Each has the labels, or None, that it gave some texts.
        self.gone = {}  # The label that each was merged into, or None.

    def resolved(self, name):
        return self.resolved(self.gone[name]) if name in self.gone else name

    def labels(self):
        last = {text: own for act in self.acts for text, own in act.items()}
        now = {text: {*map(self.resolved, own)} - {None} for text, own in last.items() if own}
        nones = {text: own for text, own in last.items() if own == set()}
        return {text: own for text, own in now.items() if own} | nones

    def note(self, act):
        self.acts.append(act)
        return act

    def take_back(self, act):
        self.acts = [own for own in self.acts if own is not act]


class People:
    """One answers questions. The other opens a dialog under Rows, and saves it some acts later."""

    def __init__(self, start, page, file, seed, multi_label):
        self.start, self.file, self.is_multi = start, file, multi_label
        self.random, self.ledger = random.Random(seed), Ledger()
        self.user = start(file, labels=",".join(NAMES), multi_label=multi_label)
        page.goto(self.user.url)
        self.asking, self.rows = page, open_tab(page, f"{self.user.url}/#rows")
        self.list = open_tab(page, f"{self.user.url}/#labels")
        self.answered, self.dialog, self.refusals = [], None, 0

    def was_refused(self, place):
        is_refused = place.locator(".note.bad").count() > 0
        self.refusals += is_refused
        return is_refused

    def answer(self):
        page, key = self.asking, self.random.choice(["1", "1", "2", "0", "ArrowRight"])
        settle(page)
        if not page.locator(".question .text").count():
            return
        labels = {on_key(page, key)} if key in "12" else set() if key == "0" else None
        text = shown(page)
        with slow(page, "labels" if labels is not None else "skip"):
            for own in [key, "Enter"] if self.is_multi and labels else [key]:
                page.keyboard.press(own)
            page.keyboard.press(self.random.choice(["1", "Enter", "ArrowRight"]))  # A slip.
        settle(page)
        if not self.was_refused(page.locator(".notice")):
            assert text not in self.ledger.labels()
            self.answered.append(self.ledger.note({text: labels}))

    def undo(self):
        if self.answered:
            page, act = self.asking, self.answered.pop()
            settle(page)
            page.keyboard.press("ArrowLeft")
            settle(page)
            if not self.was_refused(page.locator(".notice")):
                expect(page.locator("#toast")).to_contain_text("Took back")
                self.ledger.take_back(act)

    def use_rows(self):
        self.save_dialog() if self.dialog else self.open_dialog()

    def open_dialog(self):
        """It often has the text that the other person is looking at."""
        now, asked = self.ledger.labels(), self.asking.locator(".question .text")
        likely = [*asked.all_text_contents() * 4, *sorted(now), *self.random.sample(TEXTS, 2)]
        chosen = sorted(set(self.random.choices(likely, k=3)))
        for text in chosen:
            listed(self.rows, text).get_by_role("checkbox").check()
        self.rows.get_by_role("button", name=re.compile(r"^Label \d")).click()
        self.dialog = {text: now.get(text) for text in chosen}

    def save_dialog(self):
        page, saw, now = self.rows, self.dialog, self.ledger.labels()
        box, self.dialog = page.get_by_role("dialog"), None
        name = self.random.choice(box.locator(".name").all_text_contents())
        is_stale = any(now.get(text) != labels for text, labels in saw.items())
        if any(own is not None for own in saw.values()) and self.random.random() < 0.2:
            box.get_by_role("button", name="off").click()
            act = {text: None for text in saw if text in now}
        elif self.is_multi:
            is_stale |= name in self.ledger.gone
            option(page, name).click()
            adds = option(page, name).get_attribute("aria-checked") == "true"
            box.get_by_role("button", name="Save").click()
            before = {text: now.get(text, set()) for text in saw}
            after = {text: own | {name} if adds else own - {name} for text, own in before.items()}
            act = {text: own or None for text, own in after.items() if own != before[text]}
        else:
            is_stale |= name in self.ledger.gone
            option(page, name).click()
            act = {text: {name} for text in saw}
        expect(page.locator("dialog:not(:has(.note.bad))")).to_have_count(0)
        assert self.was_refused(box) == is_stale
        if is_stale:
            box.get_by_role("button", name="Cancel").click()
            page.get_by_role("button", name="Untick all").click()
            return
        self.ledger.note(act)
        if self.random.random() < 0.3:
            page.get_by_role("button", name="Undo").click()
            expect(page.locator("#toast")).to_have_text("Took that back.")
            self.ledger.take_back(act)

    def change_the_list(self):
        page, gone = self.list, self.ledger.gone
        if len(gone) > self.random.random() * 2 or len(gone) == 2:
            name = self.random.choice(sorted(gone))
            page.get_by_label(f"Bring back {name}").click()
            del gone[name]
        else:
            name, into = self.random.sample([own for own in NAMES if own not in gone], 2)
            how = self.random.choice(["Merge", "Delete"])
            page.get_by_label(f"{how} {name}").click()
            if how == "Merge":
                page.get_by_role("combobox").select_option(into)
            page.get_by_role("dialog").get_by_role("button", name=how).click()
            gone[name] = into if how == "Merge" else None
        expect(page.get_by_label("Bring back")).to_have_count(len(gone))
        expect(page.get_by_role("dialog")).to_have_count(0)

    def restart(self):
        write_messages(self.file, self.random.sample(TEXTS, len(TEXTS)))
        self.user = self.start(self.file, port=self.user.port)
        for page in (self.asking, self.rows, self.list):
            with page.expect_response(lambda reply: "/api/status" in reply.url and reply.ok):
                page.evaluate("dispatchEvent(new Event('visibilitychange'))")
            expect(page.locator("#login")).to_be_hidden()

    def check(self):
        wanted = self.ledger.labels()
        assert self.user.stored() == wanted
        self.rows.evaluate("dispatchEvent(new Event('visibilitychange'))")  # As in turning to it.
        chips = [
            name for t in TEXTS if t in wanted for name in sorted(wanted[t]) or ["None of these"]
        ]
        expect(self.rows.locator(".list .chip.good")).to_have_text(chips)
        expect(self.rows.locator("#tally")).to_have_text(f"{len(wanted)} of 30 labelled")


@pytest.mark.parametrize(("seed", "multi_label"), [(0, False), (1, True)])
def test_the_store_is_what_the_page_said_at_every_step(start, page, tmp_path, seed, multi_label):
    people = People(start, page, write_messages(tmp_path / "m.csv", TEXTS), seed, multi_label)
    acts = [people.answer] * 13 + [people.use_rows] * 16 + [people.undo] * 5
    acts += [people.change_the_list] * 4 + [people.restart] * 2
    for act in people.random.sample(acts, len(acts)):
        act()
        people.check()
    assert people.ledger.acts
