"""What a person does on the page. Each waits for what the page shows, and never for some time."""

import contextlib
import re

from playwright.sync_api import expect


def open_tab(page, address):
    tab = page.context.new_page()
    tab.goto(address)
    return tab


def go_to(page, view):
    link = page.get_by_role("link", name=view, exact=True).first
    link.click()
    expect(link).to_have_attribute("aria-current", "page")


def settle(page):
    expect(page.locator("#views [aria-current]")).to_have_count(1)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def shown(page):
    """The text of the question, once it takes keys."""
    settle(page)
    return page.locator(".question .text").text_content()


def press(page, *keys):
    """Answers the text that is shown, waits for the next one, and returns the first."""
    text = shown(page)
    for key in keys:
        page.keyboard.press(key)
    settle(page)
    return text


def option(page, name):
    own = page.locator(".name").get_by_text(name, exact=True)
    return page.locator(".picker li").filter(has=own)


def on_key(page, digit):
    """The label that the page shows beside a digit."""
    settle(page)
    own = page.locator("kbd").get_by_text(digit, exact=True)
    return page.locator(".picker li").filter(has=own).locator(".name").text_content()


def listed(page, text):
    return page.locator(".list li").filter(has_text=re.compile(f"^{re.escape(text)}Row"))


def search(page, words):
    settle(page)
    page.get_by_label("Search the texts").fill(words)
    settle(page)


@contextlib.contextmanager
def slow(page, route, *, on_the_way=False):
    """Holds back a route's replies, or `on_the_way` its requests. Yields a wait for the first."""
    held, pattern, is_over = [], re.compile(f"/api/{route}(\\?|$)"), False

    def hold(call):
        if is_over:
            call.fallback()
        else:
            held.append((call, None if on_the_way else call.fetch()))

    def wait():
        while not held:
            page.evaluate("0")  # Lets Playwright call `hold`.

    page.route(pattern, hold)
    yield wait
    wait()
    is_over = True
    for call, reply in held:
        call.fulfill(response=reply) if reply else call.continue_()


def stop_the_clock(page):
    """From now on, whatever is done takes no time. It needs `page.clock.install` before."""
    settle(page)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 3600)
