"""A file's bytes and lines: gzip, standard input and text encodings."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import limits

_BLOCK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Source:
    """A file that can be read from its start any number of times. "-" is standard input.

    Detection takes several passes, so that its verdict holds for the whole file while memory
    stays flat. A pipe is therefore copied to a temporary file first.
    """

    def __init__(self, name: str, encoding: str | None = None) -> None:
        self.name = "standard input" if name == "-" else name
        self._path = Path(name)
        self._encoding = encoding
        self._gzipped = False
        try:
            if name == "-":
                self._spool(sys.stdin.buffer)
            elif not self._path.is_file():
                with self._path.open("rb") as pipe:
                    self._spool(pipe)
            self._gzipped = self.head(2) == b"\x1f\x8b"
            if self._gzipped:
                size = 0
                for block in self._blocks():
                    size += len(block)
                    limits.check_unpacked_size(self.name, size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise SpebertError(f"{self.name} is a damaged gzip file: {error}.") from error
        except OSError as error:
            raise SpebertError(f"Cannot read {self.name}: {error.strerror}.") from error

    def _spool(self, pipe: IO[bytes]) -> None:
        self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lives as long as we do
        shutil.copyfileobj(pipe, self._copy)
        self._copy.flush()
        self._path = Path(self._copy.name)

    @property
    def ending(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix.lstrip(".")

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], gzip.open(self._path)) if self._gzipped else self._path.open("rb")

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def _blocks(self) -> Iterator[bytes]:
        with self.open() as file:
            yield from iter(lambda: file.read(_BLOCK), b"")

    def text(self) -> IO[str]:
        """The decoded file, with CRLF and CR read as LF."""
        if self._encoding is None:
            self._encoding = self._detect_encoding()
        try:
            return io.TextIOWrapper(self.open(), self._encoding, errors="surrogateescape")
        except LookupError as error:
            raise SpebertError(f"--encoding={self._encoding} is not a text encoding.") from error

    @property
    def encoding(self) -> str | None:
        return self._encoding

    def lines(self, longest: int = limits.MAX_LINE_CHARACTERS) -> Iterator[str]:
        """Lines with their ends. Nothing but LF, CRLF and CR ends one."""
        number = 0
        with self.text() as file:
            try:
                for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                    if len(line) > longest:
                        raise limits.too_long(f"{self.name}, line {number}")
                    if line.isascii():
                        yield line
                    elif re.search("[\udc80-\udcff]", line):
                        raise self._undecodable(number)
                    else:
                        yield line.removeprefix("\ufeff")  # Joined files have marks inside.
            except UnicodeError as error:
                raise self._undecodable(number + 1) from error

    def _undecodable(self, line: int) -> SpebertError:
        return SpebertError(
            f"{self.name}, line {line}: the bytes are not {self._encoding}. "
            "Give the file's --encoding, or save it as UTF-8."
        )

    def _detect_encoding(self) -> str:
        head = self.head(4096)
        for mark, encoding in _MARKS:
            if head.startswith(mark):
                return encoding
        if head.count(0) * 4 > len(head):  # In UTF-16 every ASCII character has a zero byte.
            return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        if self._decodes_as("utf-8"):
            return "utf-8"
        sample = b""
        for block in self._blocks():
            sample += b" ".join(re.findall(rb"(?:.?[\x80-\xff]+)+.?", block, re.DOTALL)) + b" "
            if len(sample) > 65536:
                break
        if self._decodes_as("gb18030") and _is_chinese(sample.decode("gb18030", "replace")):
            return "gb18030"
        as_utf8 = sample.decode("utf-8", "replace")
        if len(re.findall("[^\0-\x7f\ufffd]", as_utf8)) >= as_utf8.count("\ufffd"):
            return "utf-8"  # Damaged or mixed: reading it will name the line.
        # Western text has lone accents. Long runs of high bytes belong to another script.
        in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{4,}", sample)))
        if in_runs * 2 > len(re.findall(rb"[\x80-\xff]", sample)):
            raise SpebertError(
                f"{self.name} is not UTF-8, UTF-16, cp1252 or GB18030. Give its --encoding "
                "(such as cp1251 or shift_jis), or save it as UTF-8."
            )
        return "cp1252"

    def _decodes_as(self, encoding: str) -> bool:
        try:
            for _ in codecs.iterdecode(self._blocks(), encoding):
                pass
        except UnicodeDecodeError:
            return False
        return True


def _is_chinese(text: str) -> bool:
    """Whether bytes read as GB18030 give common characters.

    Other encodings often decode without an error too, but as rare characters, or as characters
    in the middle of Latin words.
    """
    foreign = re.findall(r"[^\0-\x7f]", text)
    common = sum(c < "\u3040" or b"\xa1" <= c.encode("gb2312", "ignore") < b"\xd8" for c in foreign)
    wedged = len(re.findall(r"[A-Za-z][\u4e00-\u9fff][A-Za-z]", text))
    return common - wedged >= 0.8 * len(foreign)
