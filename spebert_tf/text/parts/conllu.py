"""Trees that a user parsed beforehand, in CoNLL-U."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data.tables.source import Source
from spebert_tf.text.parts.tree import ParserInfo, Tree, Word


class _Sentence(NamedTuple):
    letters: str  # Its tokens, joined without white space.
    words: Tree  # With offsets into `letters`.


class ConlluParser:
    """Looks texts up in a file. White space is ignored, and a text may span several sentences."""

    def __init__(self, path: str, language: str) -> None:
        self._path = path
        self._sentences = list(_read_sentences(Source(path)))
        if not self._sentences:
            raise SpebertError(f"--parses={path} holds no CoNLL-U sentence.")
        self._index = {s.letters: i for i, s in reversed(list(enumerate(self._sentences)))}
        self._longest = max(map(len, self._index))
        self.info = ParserInfo("conllu", language, "file", files.fingerprint(self._sentences)[:16])

    @property
    def relations(self) -> set[str]:
        return {word.relation for sentence in self._sentences for word in sentence.words}

    def parse(self, texts: Sequence[str], needed: Sequence[int]) -> list[Tree]:
        return [self._tree(text) for text in texts]

    def close(self) -> None:
        """There are no workers to end."""

    def _tree(self, text: str) -> Tree:
        offsets = [i for i, character in enumerate(text) if not character.isspace()]
        sentences = self._cover("".join(text[i] for i in offsets))
        if sentences is None:
            raise SpebertError(
                f"--parses={self._path} has no tree for the text {excerpt(text)}. Add it, or drop "
                "--parses to use a parser."
            )
        tree: Tree = []
        done = 0
        for letters, words in sentences:
            first = len(tree)
            for start, end, pos, relation, head in words:
                span = offsets[done + start], offsets[done + end - 1] + 1
                tree.append(Word(*span, pos, relation, head + first if head >= 0 else -1))
            done += len(letters)
        return tree

    def _cover(self, letters: str) -> list[_Sentence] | None:
        """Sentences that spell the text one after another, the longest first."""
        stack: list[tuple[int, list[_Sentence]]] = [(0, [])]
        tried = set()
        while stack:
            start, so_far = stack.pop()
            if start == len(letters):
                return so_far
            if (whole := self._index.get(letters[start:])) is not None:
                return [*so_far, self._sentences[whole]]
            for end in range(start + 1, min(len(letters), start + self._longest + 1)):
                if end not in tried and (index := self._index.get(letters[start:end])) is not None:
                    tried.add(end)
                    stack.append((end, [*so_far, self._sentences[index]]))
        return None


def _read_sentences(source: Source) -> Iterator[_Sentence]:
    for filled, block in itertools.groupby(
        enumerate(source.lines(), 1), lambda n: bool(n[1].strip())
    ):
        rows = [(n, line.rstrip("\n").split("\t")) for n, line in block if line[0] != "#"]
        if filled and rows:
            yield _sentence(source.name, rows)


def _sentence(name: str, rows: list[tuple[int, list[str]]]) -> _Sentence:
    letters = ""
    words: Tree = []
    token_start = last_of_token = 0
    count = sum(cells[0].isdecimal() for _, cells in rows)
    for line, cells in rows:
        first, dash, last = cells[0].partition("-")
        if len(cells) == 10 and "." in cells[0]:
            continue  # An empty node has no text.
        if (
            len(cells) != 10
            or first != str(len(words) + 1)
            or not cells[1].strip()
            or not (last.isdecimal() if dash else cells[6].isdecimal() and int(cells[6]) <= count)
        ):
            raise SpebertError(
                f"{name}, line {line}: this is not a parsed CoNLL-U word. It needs 10 cells "
                "between tabs, the next ID, a form and a HEAD inside the sentence."
            )
        form = "".join(cells[1].split())
        if dash or int(first) > last_of_token:
            token_start, last_of_token = len(letters), int(last or first)
            letters += form
        if not dash:
            # A word that is not spelled out in its token, as in French "du", takes the whole token.
            cursor = max(token_start, words[-1].end if words else 0)
            spelled = letters.startswith(form, cursor)
            span = (cursor, cursor + len(form)) if spelled else (token_start, len(letters))
            words.append(Word(*span, cells[3], cells[7].lower(), int(cells[6]) - 1))
    return _Sentence(letters, words)
