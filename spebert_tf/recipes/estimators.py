"""`spebert train` as scikit-learn estimators."""

import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn import base
from sklearn.utils.validation import check_is_fitted

from spebert_tf.core.errors import SpebertError
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.loading import load
from spebert_tf.recipes.api import train
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.cells import label_key
from spebert_tf.targets.label import Label


class _TextEstimator(base.BaseEstimator):
    def __init__(
        self,
        bert_model: str | None = None,
        *,
        time_limit: float | None = None,
        seed: int = 42,
        output_dir: str | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.bert_model = bert_model
        self.time_limit = time_limit
        self.seed = seed
        self.output_dir = output_dir
        self.settings = settings

    def _fit(self, texts: list[Any], answers: list[Any], problem_type: str) -> Self:
        scratch = tempfile.TemporaryDirectory(prefix="spebert-")
        own = {name: value for name, value in self.get_params().items() if name != "settings"}
        own |= {"output_dir": self.output_dir or scratch.name, "problem_type": problem_type}
        run = train(TrainSettings(**own | (self.settings or {})), texts, answers)
        self._scratch, self.run_, self.predictor_ = scratch, run, load(run.folder)
        return self

    def _predict(self, X: Any) -> list[Prediction]:
        check_is_fitted(self)
        return self.predictor_.predict(_texts(X))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle carries the model's files, since the run's folder may be a temporary one."""
        state = {k: v for k, v in vars(self).items() if k not in ("_scratch", "predictor_")}
        if "run_" in state:
            model = (path for path in (self.run_.folder / "model").iterdir() if path.is_file())
            state["_files"] = {path.name: path.read_bytes() for path in model}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = state.pop("_files", None)
        self.__dict__.update(state)
        if contents:
            self._scratch = tempfile.TemporaryDirectory(prefix="spebert-")
            folder = Path(self._scratch.name)
            (folder / "model").mkdir()
            for name, content in contents.items():
                (folder / "model" / name).write_bytes(content)
            self.run_, self.predictor_ = type(self.run_)(folder, self.run_.metrics), load(folder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


class TextClassifier(base.ClassifierMixin, _TextEstimator):
    """Labels for texts or pairs, with calibrated probabilities.

    Args:
        bert_model: the encoder. By default it is chosen.
        time_limit: in minutes.
        seed: decides new weights, data order and dropout.
        output_dir: where the run is kept. By default it lasts as long as the estimator.
        settings: any other fields of `TrainSettings`.

    Attributes:
        classes_: the sorted labels, in their own type.
        run_: the `Run`, with its held-out scores and its report.
        predictor_: the `Predictor`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has a label for each text, or is a matrix of zeros and ones for several labels."""
        y = np.asarray(y)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        if y.ndim == 2:
            self.classes_, self._is_multi = np.arange(y.shape[1]), True
            self._names = list(map(str, self.classes_))
            rows = [list(map(str, np.flatnonzero(row))) for row in y]
            return self._fit(_texts(X), rows, "multi_label")
        if any(label is None or label != label for label in y.tolist()):
            raise SpebertError("y has missing labels. Drop those rows.")
        (self.classes_, indexes), self._is_multi = np.unique(y, return_inverse=True), False
        names = [Label.read_cell(str(label)) for label in self.classes_]
        # A file's reader takes "Spam" for "spam", where a program means two classes.
        distinct = None not in names and len(set(map(label_key, names))) == len(names)
        self._names = list(map(str, names if distinct else range(len(names))))
        return self._fit(_texts(X), [self._names[index] for index in indexes], "single_label")

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        rows = [[p.probabilities.get(name, 0.0) for name in self._names] for p in self._predict(X)]
        return np.reshape(rows, (-1, len(self._names)))

    def predict(self, X: Any) -> np.ndarray:
        predictions = self._predict(X)
        if self._is_multi:
            rows = [[name in (p.labels or ()) for name in self._names] for p in predictions]
            return np.reshape(rows, (-1, len(self._names))).astype(int)
        # scikit-learn wants a class for every row, so a blank text gets the likeliest.
        names = (
            p.label or max(p.probabilities, key=p.probabilities.__getitem__) for p in predictions
        )
        return np.asarray(self.classes_[list(map(self._names.index, names))])


class TextRegressor(base.RegressorMixin, _TextEstimator):
    """A number for each text or pair. Its arguments are `TextClassifier`'s."""

    def fit(self, X: Any, y: Any) -> Self:
        texts = _texts(X)
        problem = "similarity" if texts and isinstance(texts[0], list) else "regression"
        return self._fit(texts, np.asarray(y, float).ravel().tolist(), problem)

    def predict(self, X: Any) -> np.ndarray:
        return np.array([prediction.score for prediction in self._predict(X)])


def _texts(X: Any) -> list[Any]:
    """Of a list, a Series, or an array or DataFrame with one column or two."""
    array = np.asarray(X, dtype=object)
    if array.ndim not in (1, 2):
        raise SpebertError("X must be a list of texts, or a table of one or two columns of text.")
    return list((array[:, 0] if array.shape[1:] == (1,) else array).tolist())
