"""The baseline that needs no encoder: TF-IDF on word 1- and 2-grams, and a linear model."""

import numpy as np
import scipy.stats
from sklearn import linear_model, metrics, model_selection, multiclass, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer


def tf_idf_score(train: list[list[str]], test: list[list[str]], metric: str) -> float:
    """Rows are a text and its answer. `metric` is accuracy, macro_f1 or pearson."""
    (texts, cells), (new_texts, gold) = zip(*train, strict=True), zip(*test, strict=True)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    features, new = vectorizer.fit_transform(texts), vectorizer.transform(new_texts)
    if metric == "pearson":
        ridge = linear_model.Ridge().fit(features, list(map(float, cells)))
        return float(scipy.stats.pearsonr(list(map(float, gold)), ridge.predict(new)).statistic)
    logistic = linear_model.LogisticRegression(C=10, max_iter=1000)
    if metric == "accuracy":
        return float(np.mean(logistic.fit(features, cells).predict(new) == np.array(gold)))
    sets = preprocessing.MultiLabelBinarizer()
    true, each = sets.fit_transform(_sets(cells)), multiclass.OneVsRestClassifier(logistic)
    # Its thresholds are tuned on held-out rows, as ours are.
    held = model_selection.cross_val_predict(each, features, true, cv=3, method="predict_proba")
    limits = [_best_threshold(*column) for column in zip(true.T, held.T, strict=True)]
    given = each.fit(features, true).predict_proba(new) >= limits
    return float(metrics.f1_score(sets.transform(_sets(gold)), given, average="macro"))


def _best_threshold(true: np.ndarray, chances: np.ndarray) -> float:
    precision, recall, limits = metrics.precision_recall_curve(true, chances)
    return float(limits[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])])


def _sets(cells: tuple[str, ...]) -> list[list[str]]:
    return [cell.split("|") for cell in cells]
