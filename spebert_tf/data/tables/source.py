"""A file's bytes and lines: gzip, standard input and text encodings."""

import contextlib
import functools
import gzip
import io
import itertools
import logging
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables import limits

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
            self.packed_size = self._path.stat().st_size
            self.size = self._unpacked_size() if self._gzipped else self.packed_size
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

    def _unpacked_size(self) -> int:
        size = line = 0
        with self.open() as file:
            while block := file.read(_BLOCK):
                size += len(block)
                line = 0 if b"\n" in block or b"\r" in block else line + len(block)
                limits.check_unpacked_size(self.name, size)
                limits.check_expansion(f"A line of {self.name}", line, self.packed_size)
        return size

    @property
    def binary_format(self) -> str | None:
        start = self.head(4)
        if start == b"\xd0\xcf\x11\xe0":
            raise SpebertError(
                f"{self.name} is an old or password-protected Excel file. Save it as xlsx or CSV."
            )
        return {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}.get(start)

    @functools.cached_property
    def encoding(self) -> str:
        if self._encoding:
            return self._encoding
        import chardet

        with self.open() as file:  # The first accent may come late.
            sample = file.read(_BLOCK >> 4) + file.readline(_BLOCK)
            blocks = iter(lambda: file.read(_BLOCK >> 4) + file.readline(_BLOCK), b"")
            sample += b"".join(itertools.islice((b for b in blocks if not b.isascii()), 16))
        era = chardet.EncodingEra.MODERN_WEB
        encoding = chardet.detect(
            sample,
            encoding_era=era,
            max_bytes=_BLOCK * 32,
            compat_names=False,
            prefer_superset=False,
        )["encoding"]
        if encoding is None and b"\0" not in sample:  # Control characters, as in a terminal's log.
            return "utf-8"
        if encoding is None:
            raise SpebertError(
                f"{self.name} does not look like text. Give its --encoding, or save it as UTF-8."
            )
        if not encoding.startswith(("utf", "ascii")):
            _log.warning(
                "Reading %s as %s. If it is garbled, pass --encoding.", self.name, encoding
            )
        return encoding

    def _text(self) -> IO[str]:
        """The decoded file, with CRLF and CR read as LF."""
        try:
            return io.TextIOWrapper(self.open(), self.encoding, errors="surrogateescape")
        except LookupError as error:
            raise SpebertError(f"--encoding={self.encoding} is not a text encoding.") from error

    def first_lines(self, count: int) -> list[str]:
        """Only as much of them as tells a format, since one line may be a whole document."""
        with self._text() as file, contextlib.suppress(UnicodeError):  # `lines` will word it.
            return file.read(1 << 14).removeprefix("\ufeff").split("\n")[:count]
        return []

    def lines(self, longest: int = limits.MAX_LINE_CHARACTERS) -> Iterator[str]:
        """Lines with their ends. Nothing but LF, CRLF and CR ends one."""
        number = 0
        with self._text() as file:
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
            f"{self.name}, line {line}: the bytes are not {self.encoding}. "
            "Give the file's --encoding, or save it as UTF-8."
        )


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
