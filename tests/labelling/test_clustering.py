import numpy as np

from spebert_tf.learning.clustering import k_means


def blobs(sizes, spread=0.05, seed=0):
    """Unit vectors around the first axes, and the axis of each."""
    axes = np.repeat(np.arange(len(sizes)), sizes)
    vectors = np.eye(16)[axes] + np.random.default_rng(seed).normal(0, spread, (len(axes), 16))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), axes


def test_finds_planted_groups_the_largest_first():
    vectors, axes = blobs([5, 60, 20])
    clusters = k_means(vectors, 3)
    assert clusters.assignments.tolist() == np.array([2, 0, 1])[axes].tolist()
    assert clusters.centres.argmax(axis=1).tolist() == [1, 2, 0]
    assert axes[clusters.typical_rows()].tolist() == [1, 2, 0]
    assert np.all(np.diff(clusters.cosines[clusters.members(0)]) <= 0)


def test_copies_and_zero_vectors_leave_no_cluster_empty():
    vectors = np.array([[0, 0]] + [[1, 0]] * 3 + [[0, 1]] * 3, np.float32)
    assert np.bincount(k_means(vectors, 5).assignments).tolist() == [3, 3, 1]
    assert k_means(vectors[:1], 5).assignments.tolist() == [0]
