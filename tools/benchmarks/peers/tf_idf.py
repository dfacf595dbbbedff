"""The baseline that needs no encoder: TF-IDF on word 1- and 2-grams, and a linear model."""

from typing import Any

import numpy as np
import scipy.stats
from sklearn import linear_model, metrics, model_selection, multiclass, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer

from tools.benchmarks.harness import Rows, Task


def tf_idf_score(train: Rows, task: Task) -> float:
    """On the task's test file."""
    texts, cells = zip(*train, strict=True)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    features, new = vectorizer.fit_transform(texts), vectorizer.transform(task.texts("test"))
    if task.metric == "pearson":
        return score(task, linear_model.Ridge().fit(features, list(map(float, cells))).predict(new))
    logistic = linear_model.LogisticRegression(C=10, max_iter=1000)
    if task.metric == "accuracy":
        return score(task, logistic.fit(features, cells).predict(new))
    sets, each = preprocessing.MultiLabelBinarizer(), multiclass.OneVsRestClassifier(logistic)
    true = sets.fit_transform([cell.split("|") for cell in cells])
    # Its thresholds are tuned on held-out rows, as ours are.
    held = model_selection.cross_val_predict(each, features, true, cv=3, method="predict_proba")
    limits = [_best_threshold(*column) for column in zip(true.T, held.T, strict=True)]
    given = each.fit(features, true).predict_proba(new) >= limits
    return score(task, sets.inverse_transform(given))


def score(task: Task, predicted: Any) -> float:
    """Of any peer's answers for the test file."""
    gold = [row[-1] for row in task.rows("test")]
    if task.metric == "pearson":
        return float(scipy.stats.pearsonr(list(map(float, gold)), predicted).statistic)
    if task.metric == "accuracy":
        return float(metrics.accuracy_score(gold, predicted))
    sets = preprocessing.MultiLabelBinarizer()
    true = sets.fit_transform([cell.split("|") for cell in gold])
    return float(metrics.f1_score(true, sets.transform(predicted), average="macro"))


def _best_threshold(true: np.ndarray, chances: np.ndarray) -> float:
    precision, recall, limits = metrics.precision_recall_curve(true, chances)
    return float(limits[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])])
