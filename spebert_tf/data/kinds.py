"""Which kind of answer a column holds: a label, several labels or a number."""

import logging
import re

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import label_sets, names
from spebert_tf.data.profiles import Profile
from spebert_tf.tables.cells import are_numbers
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_spelling
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
_FEW_NUMBERS = 20


def kind_of(column: Profile, file: str, *, is_pair: bool) -> tuple[type[Target], str | None]:
    """The kind, and what separates its labels. `column` must have every value of the file."""
    is_plural = column.key in names.LABEL_SET
    is_numeric = are_numbers(column.values[:: len(column.values) // 5000 + 1])
    separator = label_sets.find_separator(column.values, plural=is_plural)
    if separator and (is_plural or not is_numeric or separator != ","):  # "1,2" may be a decimal.
        return LabelSet, separator
    return Number if is_numeric and not _are_classes(column, file, is_pair) else Label, None


def _are_classes(column: Profile, file: str, is_pair: bool) -> bool:
    """Whether numbers name classes, rather than measure something."""
    spellings = {label_spelling(value) for value in set(column.values)}
    numbers = {text for text in spellings if are_numbers([text])}
    whole = {text for text in numbers if text.removeprefix("-").isdecimal()}
    count, rows, words = len(spellings), len(column.values), set(column.name_words)
    is_quantity = column.key in names.SCORE or bool(words & names.QUANTITY_WORDS)
    if count <= 2:
        return True
    is_padded = any(re.match(r"0\d", text) for text in numbers) and not is_quantity
    if (is_padded or names.CODE_WORDS.intersection(column.name_words[-1:])) and count < 0.9 * rows:
        return True
    if whole != numbers or column.key in names.SIMILARITY or count * 2 > max(rows, 10):
        return False
    if words & names.LABEL_WORDS - {"target", "y"}:
        return True
    if count <= _FEW_NUMBERS:
        return not is_pair or count < 5
    if is_quantity or count * 4 > rows:
        return False
    low, high = min(map(int, whole)), max(map(int, whole))
    if not column.name and low in (0, 1) and high - low < count and high != 100:
        return True
    examples = some(map(excerpt, sorted(whole)), 3)
    doubt = (
        f"{file}: {column.title} repeats {count:,} whole numbers ({examples}), which may be codes"
    )
    if low >= 100 and len(str(low)) == len(str(high)):
        raise SpebertError(
            f"{doubt} or quantities. Pass --problem_type=single_label for codes, or "
            f"--problem_type={'similarity' if is_pair else 'regression'} for quantities."
        )
    _log.warning(
        "%s. They are read as quantities; for codes, pass --problem_type=single_label.", doubt
    )
    return False
