"""The estimators behave as scikit-learn's do. The toy encoder stays frozen, for speed."""

import gc
import pickle

import numpy as np
import pandas
import pytest
import scipy.sparse
from sklearn import base, model_selection
from sklearn.utils import estimator_checks, get_tags

import spebert_tf
from spebert_tf import SpebertError, TextClassifier, TextRegressor

WORDS = ["food", "room", "price"]
TEXTS = [f"{WORDS[i % 3]} " * 4 + "abcdefghijklmnopqrstuvwx"[i // 3] for i in range(48)]
LABELS = [WORDS[i % 3] for i in range(48)]
LISTS = [[["a"], ["a", "b"], ["c"]][i % 3] for i in range(48)]
MATRIX = np.array([[label in row for label in "abc"] for row in LISTS], int)


@pytest.fixture
def classifier(toy_encoder):
    return TextClassifier(toy_encoder, fine_tune=False)


@pytest.mark.parametrize("kind", [TextClassifier, TextRegressor])
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "estimator_repr",
        "estimator_tags_renamed",
        "valid_tag_types",
        "mixin_order",
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "do_not_raise_errors_in_init_or_set_params",
        "get_params_invariance",
        "set_params",
        "estimators_unfitted",
        "requires_y_none",
    ],
)
def test_scikit_learns_checks_that_need_no_numeric_features(kind, check):
    getattr(estimator_checks, f"check_{check}")(kind.__name__, kind())


def test_a_data_frames_columns_are_taken_by_name(toy_encoder):
    table = pandas.DataFrame({"question": TEXTS, "answer": [f"the {t[-1]}" for t in TEXTS]})
    model = TextClassifier(toy_encoder, fine_tune=False, settings={"pair_encoding": "siamese"})
    expected = model.fit(table, LABELS).predict_proba(table)
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (["question", "answer"], 2)
    assert model.predict_proba(table.assign(id=1).iloc[:, ::-1]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="but fit had question, answer"):
        model.predict(table.set_axis(["answer", "other"], axis=1))
    with pytest.warns(UserWarning, match="by position"):
        assert model.predict_proba(table.set_axis(["a", "b"], axis=1)) == pytest.approx(expected)
    assert not hasattr(model.fit(table.to_numpy(), LABELS), "feature_names_in_")


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pandas.Series(LISTS), ["a", "b", "c"]),
        (list(map(set, LISTS)), ["a", "b", "c"]),
        (pandas.Series(MATRIX.tolist()), [0, 1, 2]),
        (pandas.DataFrame(MATRIX == 1, columns=["z", "y, or x", "w|v"]), [0, 1, 2]),
        (scipy.sparse.csr_array(MATRIX), [0, 1, 2]),
    ],
    ids=["lists", "sets", "rows", "frame", "sparse"],
)
def test_several_labels_come_as_lists_or_as_a_matrix(classifier, y, classes):
    assert classifier.fit(TEXTS, y).classes_.tolist() == classes
    np.testing.assert_array_equal(classifier.predict(TEXTS), MATRIX)
    assert classifier.score(TEXTS, y) == 1
    assert get_tags(classifier).classifier_tags.multi_label


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (TextClassifier, [[label, None] for label in LABELS], "y1 of y must have one label"),
        (TextClassifier, np.where(MATRIX, 1, np.nan), "missing labels"),
        (TextClassifier, pandas.Series([None, *LISTS[1:]]), "missing labels"),
        (TextClassifier, pandas.Series([None, *LABELS[1:]], dtype="string"), "missing labels"),
        (TextClassifier, [1, *LABELS[1:]], "one type"),
        (TextClassifier, LABELS[1:], "X has 48 rows, and y has 47"),
        (TextRegressor, MATRIX, "3 columns"),
        (TextRegressor, LABELS, "one number for each text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_y_that_means_nothing_is_refused(kind, y, message):
    with pytest.raises(SpebertError, match=message):
        kind().fit(TEXTS, y)


def test_a_search_over_settings_leaves_its_refit_in_output_dir(classifier, tmp_path):
    classifier.set_params(output_dir=tmp_path / "run", settings=(shared := {"num_folds": 2}))
    grid = {"settings__max_seq_length": [6, 12]}
    search = model_selection.GridSearchCV(classifier, grid, cv=2, error_score="raise")
    best = search.fit(TEXTS, LABELS).best_estimator_
    assert (search.best_score_, shared) == (1, {"num_folds": 2})
    kept = spebert_tf.load(tmp_path / "run")
    assert kept.spec.max_seq_length == best.get_params()["settings__max_seq_length"] == 6
    assert kept.fingerprint == best.predictor_.fingerprint
    base.clone(best).fit(TEXTS, LABELS[::-1])
    assert pickle.loads(pickle.dumps(best)).predict(TEXTS).tolist() == LABELS
    with pytest.raises(ValueError, match="Did you mean num_folds"):
        classifier.set_params(settings__num_fold=2)


def test_the_pickled_predictor_of_a_kept_run_outlasts_its_estimator(toy_encoder, tmp_path):
    model = TextClassifier(toy_encoder, fine_tune=False, output_dir=tmp_path / "run")
    pickled = pickle.dumps(model.fit(TEXTS, LABELS).predictor_)
    del model
    gc.collect()
    assert [p.label for p in pickle.loads(pickled).predict(TEXTS)] == LABELS


def test_a_fit_never_replaces_a_run_that_no_estimator_made(classifier, toy_encoder, tmp_path):
    classifier.set_params(output_dir=tmp_path / "run").fit(TEXTS, LABELS)
    own = {"bert_model": toy_encoder, "fine_tune": False, "output_dir": tmp_path / "run"}
    spebert_tf.train(spebert_tf.TrainSettings(**own, overwrite=True), TEXTS, LABELS[::-1])
    with pytest.raises(SpebertError, match="other data or settings"):
        classifier.fit(TEXTS, LABELS)
    assert spebert_tf.load(tmp_path / "run").predict(TEXTS[0])[0].label == LABELS[-1]


def test_a_fit_that_continues_a_run_answers_in_its_own_classes(classifier):
    earlier = classifier.fit(TEXTS, LABELS).run_.folder
    texts, labels = zip(
        *((f"{t} z", n.upper()) for t, n in zip(TEXTS, LABELS, strict=True) if n != "price"),
        strict=True,
    )
    model = TextClassifier(earlier, fine_tune=False).fit(texts, labels)
    assert model.predict(texts).tolist() == list(labels)
    assert model.predict_proba(texts[:2]).diagonal().min() > 0.5
    assert model.predict_proba(TEXTS).sum(axis=1) == pytest.approx(1)
    assert set(model.predict([*TEXTS, ""])) == {"FOOD", "ROOM"}


def test_sample_weight_decides_between_rows_that_disagree(toy_encoder, classifier):
    texts, flipped = TEXTS + [f"{text} ." for text in TEXTS], LABELS[1:] + LABELS[:1]
    numbers = [float(i % 3) for i in range(48)]
    regressor = TextRegressor(toy_encoder, fine_tune=False)
    for weights, sign, expected in (([1, 0.01], 1, LABELS), ([0.01, 1], -1, flipped)):
        by_row = np.repeat(weights, 48)
        classifier.fit(texts, LABELS + flipped, sample_weight=by_row)
        assert classifier.predict(TEXTS).tolist() == expected
        regressor.fit(texts, numbers + [-n for n in numbers], sample_weight=by_row)
        assert regressor.score(TEXTS, np.multiply(sign, numbers)) > 0.7
