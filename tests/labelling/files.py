"""Texts whose labels even the toy encoder can learn: each repeats one word of its vocabulary."""

import string

from tests import toys

WORDS = {"the": "food", "and": "travel", "was": "film"}
LABELS = ",".join(f"{label}={word} {word} {word}" for word, label in WORDS.items())


def texts(count, start=0):
    letters = string.ascii_lowercase
    return [
        f"{' '.join([list(WORDS)[n % 3]] * 5)} {letters[n % 26]} {letters[n // 26]}"
        for n in range(start, start + count)
    ]


def gold_of(text):
    return [WORDS[text.split()[0].lower()]]


def write_messages(path, messages):
    rows = [(f"T{number}", text, "web") for number, text in enumerate(messages, 1)]
    return toys.write_csv(path, [("id", "message", "channel"), *rows])
