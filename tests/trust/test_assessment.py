import numpy as np
import pytest
import scipy.special
import scipy.stats

from spebert_tf.cli.scores import print_run
from spebert_tf.reports import plots
from spebert_tf.runs.folder import Run
from spebert_tf.targets.label import Label
from spebert_tf.trust import assessment


def test_wilsons_interval_is_scipys():
    expected = scipy.stats.binomtest(89, 100).proportion_ci(method="wilson")
    assert assessment.wilson(0.89, 100) == pytest.approx(list(expected))


def test_a_model_that_never_finds_the_rare_class_is_called_what_it_is(tmp_path, capsys):
    scores = Label(("fraud", "ok")).score(np.array([0, 1, 1, 1]), np.ones(4, int))
    print_run(Run(tmp_path, {"dev": scores}))
    printed = capsys.readouterr().out
    assert "recall (ok)" in printed
    assert "no better than the trivial baseline" in printed
    assert "never gets these labels right: 'fraud'" in printed


def test_thousands_of_classes_make_a_small_picture():
    target, ids = Label(tuple(map(str, range(6000)))), np.arange(6000)
    assert plots.confusion_matrix(target, ids, ids).shape == (450, 500, 4)
