"""A file's bytes and lines: gzip, standard input and text encodings."""

import codecs
import contextlib
import gzip
import io
import logging
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.tables import limits

_log = logging.getLogger(__name__)
_BLOCK = 1 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")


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
                    elif _UNDECODED.search(line):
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
        sample = b""
        with self.open() as file:
            while len(sample) < _BLOCK and (block := file.read(1 << 16) + file.readline(_BLOCK)):
                if not sample or not block.isascii():  # The first accent may come late.
                    sample += block
        # chardet would take UTF-8 with one damaged byte for a code page, and garble all of it.
        as_utf8 = sample.decode("utf-8", "surrogateescape")
        damaged = len(_UNDECODED.findall(as_utf8))
        is_utf8 = 2 * damaged <= len(re.findall("[^\0-\x7f]", as_utf8))
        return "utf-8" if is_utf8 and sample.count(0) * 20 <= len(sample) else self._guess(sample)

    def _guess(self, sample: bytes) -> str:
        import chardet

        era = chardet.EncodingEra.MODERN_WEB
        guess = chardet.detect(
            sample, encoding_era=era, max_bytes=len(sample), prefer_superset=True
        )
        if guess["encoding"] is None:
            raise SpebertError(
                f"{self.name} does not look like text. Give its --encoding, or save it as UTF-8."
            )
        encoding = codecs.lookup(guess["encoding"]).name
        if encoding == "tis-620" and guess["confidence"] < 0.1:
            encoding = "gb18030"  # Its accented letters, among Latin ones, have the bytes of Thai.
        word = re.search(r"\w{0,12}[^\0-\x7f]\S{0,12}", sample.decode(encoding, "replace"))
        if word and not encoding.startswith("utf"):
            _log.log(
                logging.WARNING if guess["confidence"] < 0.2 else logging.INFO,
                "Reading %s as %s. If %s is garbled, pass --encoding.",
                self.name, encoding, excerpt(word[0]),
            )  # fmt: skip
        return encoding


@contextlib.contextmanager
def reading_as(source: Source, format_name: str) -> Iterator[None]:
    try:
        yield
    except SpebertError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in a format's library.
        raise SpebertError(
            f"{source.name} cannot be read as {format_name}: {error}. Save it again."
        ) from error
