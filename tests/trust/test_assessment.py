import tracemalloc

import numpy as np
import pytest

from spebert_tf.cli.scores import print_run
from spebert_tf.data.questions.label import Label
from spebert_tf.engine import tensorboard
from spebert_tf.runs.folder import Run
from spebert_tf.trust import assessment


def test_the_interval_of_an_accuracy_is_wilsons():
    """Newcombe (1998), Table II: 81 of 263."""
    ends = assessment.intervals(
        Label(("a", "b")), np.zeros(263), (np.arange(263) >= 81).astype(int)
    )
    assert ends["accuracy"] == pytest.approx([0.2553, 0.3662], abs=1e-4)


def test_a_model_that_never_finds_the_rare_class_is_called_what_it_is(tmp_path, capsys):
    scores = Label(("fraud", "ok")).score(np.array([0, 1, 1, 1]), np.ones(4, int))
    print_run(Run(tmp_path, {"dev": scores}))
    printed = capsys.readouterr().out
    assert "recall (ok)" in printed
    assert "no better than the trivial baseline" in printed
    assert "never gets these labels right: 'fraud'" in printed


def test_thousands_of_classes_share_the_cells_of_a_picture():
    question, ids = Label(tuple(map(str, range(6000)))), np.arange(6000)
    tracemalloc.start()
    right, wrong = (tensorboard.confusion_matrix(question, ids, own) for own in (ids, ids[::-1]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 4
    assert (right != wrong).any()
