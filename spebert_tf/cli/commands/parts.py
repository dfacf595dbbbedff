"""Shows the sentence part of each word, in colour or as JSON."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spebert_tf.cli.inputs import InputFlags, open_input, with_columns
from spebert_tf.core.streams import chunks
from spebert_tf.parts.names import PARTS
from spebert_tf.settings.groups import EncoderSettings, ParserSettings
from spebert_tf.settings.options import option

if TYPE_CHECKING:
    from spebert_tf.hub.config import Vocabulary
    from spebert_tf.parts.extractor import Span
    from spebert_tf.text.features import TextPieces

ARGUMENTS = "[TEXT...]"
_STYLES = ("dim", "bold blue", "bold cyan", "bold green", "bold magenta", "bold red", "yellow")


@dataclass(frozen=True, kw_only=True)
class Flags(InputFlags, ParserSettings, EncoderSettings):
    json: bool = option(False, "Print a line of JSON for each text, with its word pieces too.")


def run(flags: Flags, texts: list[str]) -> None:
    from spebert_tf.hub.encoders import find_encoder
    from spebert_tf.parts.extractor import open_extractor
    from spebert_tf.targets.cells import clean_text

    table, columns = with_columns(open_input(flags, texts), flags, pair=None)
    language = flags.language or "en"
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
                for text, words, pieces in zip(
                    chunk, labelled, featurizer.pieces(chunk), strict=True
                ):
                    print(_json_line(text, words, pieces, vocabulary))
            else:
                for text, words in zip(chunk, labelled, strict=True):
                    _print_in_colour(text, words)


def _json_line(
    text: str, words: Sequence["Span"], pieces: "TextPieces", vocabulary: "Vocabulary"
) -> str:
    from spebert_tf.text.alignment import align

    parts = zip(pieces.ids, align(pieces.words, words), strict=True)
    found = {
        "text": text,
        "words": [
            {"word": text[s:e], "start": s, "end": e, "part": PARTS[part]} for s, e, part in words
        ],
        "pieces": [
            {"piece": vocabulary.pieces[i], "id": i, "part": PARTS[part]} for i, part in parts
        ],
    }
    return json.dumps(found, ensure_ascii=False)


def _print_in_colour(text: str, words: Sequence["Span"]) -> None:
    """Prints each word above its part, wrapped to the terminal."""
    import rich
    from rich.cells import cell_len, set_cell_size
    from rich.text import Text

    from spebert_tf.cli.scores import printable

    console = rich.get_console()
    lines = [(Text(), Text())]
    for start, end, part in words:
        cells = (printable(text[start:end]), PARTS[part] if part else "-")
        width = max(map(cell_len, cells)) + 1
        if lines[-1][0].cell_len + width > console.width:
            lines.append((Text(), Text()))
        for line, cell in zip(lines[-1], cells, strict=True):
            line.append(set_cell_size(cell, width), _STYLES[part])
    for pair in lines:
        console.print(*pair, "", sep="\n")
