"""scikit-learn's `X` and `y`, as the texts and answers that `train` takes."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.data.questions.spelling import label_key, label_spelling
from spebert_tf.data.tables.cells import NO_VALUE, name_key


class InputError(SpebertError, ValueError):
    """Programs written for scikit-learn catch ValueError."""


class Classes(NamedTuple):
    values: np.ndarray  # As the caller gave them.
    names: list[str]  # As the run calls them.
    answers: list[Any]  # For each row a name or, with `is_multi`, a list of names.
    is_multi: bool


def column_names(X: Any) -> list[str] | None:
    """Of a data frame, if all are strings."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def texts_of(X: Any, fitted_names: Sequence[str] | None = None) -> list[Any]:
    """Of a list, a Series, or an array or data frame with one column or two.

    Columns that have the names of those in `fit` are taken by name, in whatever order they come.
    """
    if scipy.sparse.issparse(X):
        raise InputError("X must be the texts themselves, not a sparse matrix of features.")
    array, names = np.asarray(X, dtype=object), column_names(X)
    if names and fitted_names is not None and names != (fitted := list(fitted_names)):
        mismatch = f"X has the columns {some(names)}, but fit had {some(fitted)}."
        if all(names.count(name) == fitted.count(name) == 1 for name in fitted):
            array = array[:, [names.index(name) for name in fitted]]
        elif set(names) & set(fitted):
            raise InputError(mismatch)
        else:
            warnings.warn(f"{mismatch} They are taken by position.", stacklevel=4)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,), (2,)):
        raise InputError("X must be a list of texts, or a table of one or two columns of text.")
    return list((array[:, 0] if array.shape[1:] == (1,) else array).tolist())


def classes_of(y: Any) -> Classes:
    array = _as_array(y)
    if array.ndim == 1 and not any(map(_is_collection, array)):
        _refuse_missing(array)
        values, indexes = _distinct(array.tolist())
        names = _names(values)
        return Classes(values, names, [names[index] for index in indexes], is_multi=False)
    if array.ndim == 1 and not _are_rows_of_marks(array):
        values = _distinct([label for row in _label_lists(array) for label in row])[0]
        names = _names(values)
    else:
        values = np.arange(len(array[0]))
        names = _names(column_names(y) or values)
    answers = [[names[i] for i in np.flatnonzero(row)] for row in indicators(y, values)]
    return Classes(values, names, answers, is_multi=True)


def classes_by_column(y: Any) -> dict[str, Classes]:
    """Of a `y` that has several outputs, in which a blank is no answer. Else nothing."""
    array = _as_array(y)
    if array.ndim == 1 or all(_is_missing(cell) or cell in (0, 1) for cell in array.flat):
        return {}
    names, each = column_names(y) or [], {}
    if len(set(map(name_key, names)) - {"text", "textpair"}) != array.shape[1]:
        names = [f"y{index}" for index in range(array.shape[1])]
    for name, column in zip(names, array.T, strict=True):
        given = [cell for cell in column if not _is_unanswered(cell)]
        if not given or any(map(_is_collection, given)):
            raise InputError(f"The column {name} of y must have one label for each text.")
        own = classes_of(given)
        answers = iter(own.answers)
        each[name] = own._replace(
            answers=[None if _is_unanswered(c) else next(answers) for c in column]
        )
    return each


def indicators(y: Any, classes: np.ndarray) -> np.ndarray:
    """[rows, classes] of zeros and ones, from such a matrix or from a list of labels a row."""
    array = _as_array(y)
    if array.ndim == 1 and not _are_rows_of_marks(array):
        return np.array([[label in row for label in classes] for row in _label_lists(array)], int)
    matrix = np.array(array.tolist(), dtype=object)
    _refuse_missing(matrix.ravel())
    if wrong := [cell for cell in matrix.flat if cell not in (0, 1)]:
        raise InputError(
            f"A y of several labels a row must hold only 0 and 1, not {wrong[0]!r}. Convert it, or "
            "give a Series with a list of labels in each row."
        )
    return matrix.astype(int)


def right_rows(y: Any, predicted: np.ndarray) -> list[bool]:
    """For several outputs: whether each row has every label that `y` gives it."""
    if (gold := _as_array(y)).shape != predicted.shape:
        raise InputError(f"y must have the shape {predicted.shape}, not {gold.shape}.")
    return [
        all(_is_unanswered(true) or true == own for true, own in zip(*row, strict=True))
        for row in zip(gold, predicted.tolist(), strict=True)
    ]


def numbers_of(y: Any) -> list[float]:
    array = _as_array(y)
    try:
        if array.ndim != 1:
            raise ValueError(f"it has {array.shape[1]} columns")
        return [np.nan if _is_missing(value) else float(value) for value in array]
    except (TypeError, ValueError) as error:
        raise InputError(f"y must have one number for each text, but {error}.") from error


def weights_of(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape != (rows,) or not weights.any():
        raise InputError(f"sample_weight must be {rows} numbers, and not all weights may be zero.")
    return weights


def _as_array(y: Any) -> np.ndarray:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    array = np.asarray(y.toarray() if scipy.sparse.issparse(y) else y, dtype=object)
    if array.ndim not in (1, 2) or not len(array):
        raise InputError("y must have an answer for each text.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def _are_rows_of_marks(rows: np.ndarray) -> bool:
    """Whether a Series holds the rows of a matrix, as `[0, 1, 1]`, and not lists of labels."""
    lists = _label_lists(rows)
    return (
        not any(isinstance(row, set | frozenset) for row in rows)
        and len(set(map(len, lists))) == 1 < len(lists[0])
        and all(cell in (0, 1) for row in lists for cell in row)
    )


def _label_lists(rows: np.ndarray) -> list[list[Any]]:
    _refuse_missing([row for row in rows if not _is_collection(row)])
    lists = [list(row) if _is_collection(row) else [row] for row in rows]
    _refuse_missing([label for row in lists for label in row])
    return lists


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither equal nor unequal.
        return True


def _is_unanswered(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else _is_missing(value)


def _refuse_missing(values: Any) -> None:
    if any(map(_is_missing, values)):
        raise InputError("y has missing labels. Drop those rows.")


def _distinct(labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError("y mixes strings with other labels. Give them all one type.")
    return np.unique(labels, return_inverse=True)


def _names(values: Any) -> list[str]:
    """A file's reader takes "Spam" for "spam", where a program means two classes."""
    names = [label_spelling(str(value)) for value in values]
    distinct = NO_VALUE.isdisjoint(names) and len(set(map(label_key, names))) == len(names)
    return list(map(str, names if distinct else range(len(names))))
