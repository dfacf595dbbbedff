"""Shows the sentence part of each word, in colour or as JSON."""

import contextlib
import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spebert_tf.cli.inputs import InputFlags, open_input, with_columns
from spebert_tf.core.errors import printable
from spebert_tf.core.progress import chunks
from spebert_tf.core.settings.groups import EncoderSettings, ParserSettings
from spebert_tf.core.settings.options import option
from spebert_tf.text.parts.names import GROUPS, PARTS

if TYPE_CHECKING:
    from spebert_tf.text.features import TextTokens
    from spebert_tf.text.parts.extractor import PartSpan
    from spebert_tf.text.vocabulary import Vocabulary

ARGUMENTS = "[TEXT...]"
_STYLES = ("2", "1;34", "1;36", "1;32", "1;35", "1;31", "33")  # A terminal's code for each part.


@dataclass(frozen=True, kw_only=True)
class PartsFlags(InputFlags, ParserSettings, EncoderSettings):
    json: bool = option(False, "Print a line of JSON for each text, with its tokens too.")


def run(flags: PartsFlags, texts: list[str]) -> None:
    from spebert_tf.data.languages import warn_unless_english
    from spebert_tf.data.tables.cells import clean_text
    from spebert_tf.models.hub.encoders import find_encoder
    from spebert_tf.text.parts.extractor import open_extractor

    table, columns = with_columns(open_input(flags, texts), flags, pair=None)
    language = flags.language or "en"
    if not (flags.language or flags.parses):
        warn_unless_english(
            [columns.texts_of(row) for row in table.sample()], "Pass --language=%s."
        )
    extractor = open_extractor(flags, language, cached=False)
    if flags.json:
        from spebert_tf.text.features import Featurizer

        vocabulary = find_encoder(flags, language).vocabulary
        featurizer = Featurizer(vocabulary, 2**30, "joint", None)
    every = (
        map(clean_text, texts)
        if texts
        else (t for row in table.rows() for t in columns.texts_of(row))
    )
    with contextlib.closing(extractor.parser):
        for chunk in chunks(every, 2048, lambda text: [text]):
            labelled = extractor.extract(chunk)
            if flags.json:
                for text, words, tokens in zip(
                    chunk, labelled, featurizer.tokenize(chunk), strict=True
                ):
                    print(_json_line(text, words, tokens, vocabulary))
            else:
                for text, words in zip(chunk, labelled, strict=True):
                    _print_in_colour(text, words)


def _empty_masks(words: Sequence["PartSpan"]) -> list[str]:
    """The values of --parts that find no word here, and so pool every token."""
    found = {part for _, _, part in words}
    return [group for group, members in GROUPS.items() if found.isdisjoint(members)]


def _json_line(
    text: str, words: Sequence["PartSpan"], tokens: "TextTokens", vocabulary: "Vocabulary"
) -> str:
    from spebert_tf.text.features import align

    parts = zip(tokens.ids, align(tokens.words, words), strict=True)
    line = {
        "text": text,
        "words": [
            {"word": text[s:e], "start": s, "end": e, "part": PARTS[part]} for s, e, part in words
        ],
        "pieces": [
            {"piece": vocabulary.tokens[i], "id": i, "part": PARTS[part]} for i, part in parts
        ],
        "empty_masks": _empty_masks(words),
    }
    return printable(json.dumps(line, ensure_ascii=False))


def _print_in_colour(text: str, words: Sequence["PartSpan"]) -> None:
    """Prints each word above its part, wrapped to the terminal."""
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    room = columns = shutil.get_terminal_size().columns
    lines = [["", ""]]
    for start, end, part in words:
        cells = (printable(" ".join(text[start:end].split())), PARTS[part] if part else "-")
        width = max(map(_width, cells)) + 1
        if width > room:
            lines.append(["", ""])
            room = columns
        room -= width
        for row, cell in enumerate(cells):
            lines[-1][row] += f"\x1b[{_STYLES[part]}m{cell}\x1b[0m" if is_coloured else cell
            lines[-1][row] += " " * (width - _width(cell))
    lines[-1] += [
        f"(empty mask: it has no {group} parts, so --parts={group} pools every token)"
        for group in _empty_masks(words)
    ]
    for pair in lines:
        print(*pair, "", sep="\n")


def _width(text: str) -> int:
    """In a terminal's columns."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
