"""`spebert train` as scikit-learn estimators."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn import base, metrics
from sklearn.utils.validation import check_is_fitted

from spebert_tf.core import cache
from spebert_tf.core.errors import suggestion
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.lists import table_of
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.loading import load
from spebert_tf.inference.predictor import Predictor
from spebert_tf.recipes import estimator_inputs as inputs
from spebert_tf.recipes.train.api import train_automatically
from spebert_tf.runs.folder import ESTIMATOR_MARK, OtherRunError, Run


class _TextEstimator(base.BaseEstimator):
    def __init__(
        self,
        bert_model: str | None = None,
        *,
        fine_tune: bool = True,
        time_limit: float | None = None,
        seed: int = 42,
        output_dir: str | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.bert_model = bert_model
        self.fine_tune = fine_tune
        self.time_limit = time_limit
        self.seed = seed
        self.output_dir = output_dir
        self.settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own: dict[str, Any] = super().get_params(deep)
        nested = self.settings if deep and isinstance(self.settings, dict) else {}
        return own | {f"settings__{name}": value for name, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        """`settings__NAME` sets one field of `TrainSettings`, so that a search can try it."""
        keys = [key for key in params if key.startswith("settings__")]
        nested = {key.removeprefix("settings__"): params.pop(key) for key in keys}
        _check_names(nested)
        super().set_params(**params)
        if nested:
            self.settings = (self.settings or {}) | nested  # The caller may share the old one.
        return self

    def _fit(self, X: Any, answers: Any, problem_type: str, sample_weight: Any) -> None:
        """`answers` is a list, or for several outputs a dict of them."""
        texts, scratch = inputs.texts_of(X), tempfile.TemporaryDirectory(prefix="spebert-")
        columns = list(answers.values()) if isinstance(answers, dict) else [answers]
        if len(texts) != len(columns[0]):
            raise inputs.InputError(f"X has {len(texts)} rows, and y has {len(columns[0])}.")
        _check_names(self.settings or {})
        own = {name: value for name, value in self.get_params(False).items() if name != "settings"}
        if own["fine_tune"]:  # The default, under which long texts stay frozen.
            del own["fine_tune"]
        given: dict[str, Any] = own | {"problem_type": problem_type} | (self.settings or {})
        kept = given["output_dir"]
        given["output_dir"] = kept or scratch.name
        table = table_of(texts, answers, by_question=True)
        if columns[1:]:
            positions = range(1, len(table.columns) + 1)[-len(columns) :]
            given["label_column"] = ",".join(map(str, positions))
        settings = TrainSettings(**given)
        weights = inputs.weights_of(sample_weight, len(texts))
        rows: dict[str, Any] = {
            "tables": {"train": table},
            "sample_weight": weights,
        }
        if kept:
            run, predictor = _train_kept(settings, rows, Path(scratch.name))
        else:
            run = train_automatically(settings, **rows)
            predictor = load(scratch.name, fusion=settings.named_fusion)
        self._scratch, self.run_, self.predictor_ = scratch, run, predictor
        self.n_features_in_ = max(self.predictor_.spec.heads[0].arities)
        self.__dict__.pop("feature_names_in_", None)
        if names := inputs.column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _predict(self, X: Any) -> list[Any]:
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict(inputs.texts_of(X, getattr(self, "feature_names_in_", None)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle carries the model's files, since the run's folder may be a temporary one."""
        state = {k: v for k, v in vars(self).items() if k not in ("_scratch", "predictor_")}
        if "run_" in state:
            model = filter(Path.is_file, Path(self._scratch.name, "model").iterdir())
            state["_files"] = {path.name: path.read_bytes() for path in model}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = state.pop("_files", None)
        self.__dict__.update({"fine_tune": True} | state)  # Earlier releases' pickles lack it.
        if contents:
            self._scratch = tempfile.TemporaryDirectory(prefix="spebert-")
            folder = Path(self._scratch.name)
            (folder / "model").mkdir()
            for name, content in contents.items():
                (folder / "model" / name).write_bytes(content)
            self.run_ = Run(folder, self.run_.metrics)
            self.predictor_ = load(folder, fusion=(self.settings or {}).get("fusion"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


class TextClassifier(base.ClassifierMixin, _TextEstimator):
    """Labels for texts or pairs, with calibrated probabilities.

    Args:
        bert_model: the encoder. By default it is chosen.
        fine_tune: False fits a linear model to the frozen encoder, in seconds.
        time_limit: in minutes.
        seed: decides new weights, data order and dropout.
        output_dir: where the latest fit's run is kept. By default it lasts as long as the
            estimator.
        settings: any other fields of `TrainSettings`.

    Attributes:
        classes_: the sorted labels, in their own type; for a matrix `y`, its columns' numbers.
            For several outputs, a list of each one's.
        feature_names_in_: the columns of `X`, if it was a data frame.
        run_: the `Run`, with its held-out scores and its report.
        predictor_: the `Predictor`.
    """

    classes_: Any
    _names: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a label for each text. For several labels, it is a matrix of zeros and ones, or
        has a list of labels for each text; either way `predict` then gives a matrix.

        Any other `y` with several columns has an output in each, all on one encoder. A missing
        or blank label leaves that output unanswered.
        """
        if each := inputs.classes_by_column(y):
            self._fit(
                X, {name: own.answers for name, own in each.items()}, "single_label", sample_weight
            )
            self.classes_, self._is_multi = [own.values for own in each.values()], False
            self._names = [own.names for own in each.values()]
            return self
        classes = inputs.classes_of(y)
        problem = "multi_label" if classes.is_multi else "single_label"
        self._fit(X, classes.answers, problem, sample_weight)
        self.classes_, self._names, self._is_multi = classes.values, classes.names, classes.is_multi
        return self

    def predict_proba(self, X: Any) -> Any:
        """[texts, classes], in the order of `classes_`. For several outputs, a list of those."""
        each = []
        for predictions, names, _ in self._outputs(X):
            rows = [[p.probabilities.get(name, 0.0) for name in names] for p in predictions]
            chances = np.reshape(rows, (-1, len(names)))
            # A run that this fit continued may have further labels, which take a share.
            each.append(chances if self._is_multi else chances / chances.sum(axis=1, keepdims=True))
        return each if each[1:] else each[0]

    def predict(self, X: Any) -> np.ndarray:
        each = []
        for predictions, names, classes in self._outputs(X):
            if self._is_multi:
                rows = [[name in (p.labels or ()) for name in names] for p in predictions]
                return np.reshape(rows, (-1, len(names))).astype(int)
            # scikit-learn wants one of `classes_` for every row. The likeliest stands in for a
            # blank text's label, and for one that only the run that this fit continued has.
            chosen = (
                p.label if p.label in names else max(names, key=lambda n: p.probabilities.get(n, 0))
                for p in predictions
            )
            each.append(np.asarray(classes[[names.index(str(name)) for name in chosen]]))
        if len({own.dtype.kind for own in each}) > 1:  # Numbers would turn into strings.
            each = [own.astype(object) for own in each]
        return np.column_stack(each) if each[1:] else each[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are wholly right. `y` has any form that `fit` takes."""
        predicted = self.predict(X)
        if self.predictor_.spec.together:
            return float(np.average(inputs.right_rows(y, predicted), weights=sample_weight))
        gold = inputs.indicators(y, self.classes_) if self._is_multi else y
        return float(metrics.accuracy_score(gold, predicted, sample_weight=sample_weight))

    def _outputs(self, X: Any) -> Iterator[tuple[list[Prediction], list[str], np.ndarray]]:
        """Each output's predictions and classes, and the model's own spellings of those.

        A run that it continued may have had another case.
        """
        found, model = self._predict(X), self.predictor_
        for index, head in enumerate(model.spec.heads):
            predictions, names, classes = found, self._names, self.classes_
            if model.spec.together:
                predictions = [row[head.name] for row in found]
                names, classes = names[index], classes[index]
            own = {label_key(label): label for label in head.labels}
            yield predictions, [own.get(label_key(name), name) for name in names], classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags


class TextRegressor(base.RegressorMixin, _TextEstimator):
    """A number for each text or pair. Its arguments are `TextClassifier`'s."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        is_pair = any(isinstance(item, list | tuple) for item in inputs.texts_of(X))
        self._fit(X, inputs.numbers_of(y), "similarity" if is_pair else "regression", sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.array([prediction.score for prediction in self._predict(X)])


def _check_names(settings: dict[str, Any]) -> None:
    known = [option.name for option in TrainSettings.options()]
    for name in settings.keys() - known:
        raise inputs.InputError(f"There is no setting {name!r}.{suggestion(name, known)}")


def _train_kept(
    settings: TrainSettings, rows: dict[str, Any], scratch: Path
) -> tuple[Run, Predictor]:
    """Trains in an `output_dir` that other fits may share, and copies the model to `scratch`.

    The same fit resumes its run. Another fit replaces it, but never a run that no estimator made.
    """
    folder = Path(str(settings.output_dir)).absolute()
    with cache.building(folder):  # Parallel fits take turns.
        is_ours = (folder / ESTIMATOR_MARK).exists()
        try:
            run = train_automatically(settings, **rows)
        except OtherRunError:
            if not is_ours:
                raise
            run = train_automatically(dataclasses.replace(settings, overwrite=True), **rows)
        (folder / ESTIMATOR_MARK).touch()
        shutil.copytree(folder / "model", scratch / "model")
        # Its pickle names this folder, which outlasts `scratch`.
        return run, load(folder, fusion=settings.named_fusion)
