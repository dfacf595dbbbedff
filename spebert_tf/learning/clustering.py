"""Spherical k-means (Dhillon and Modha 2001): groups of unit vectors, by their cosines.

Shapes: N rows, F features, K clusters. It is NumPy because the small install has no scikit-learn.
"""

from typing import NamedTuple

import numpy as np

_MAX_ITERATIONS = 30


class Clusters(NamedTuple):
    centres: np.ndarray  # [K, F], of unit length, the largest cluster first.
    assignments: np.ndarray  # [N], each row's cluster.
    cosines: np.ndarray  # [N], of each row with its centre.

    def members(self, cluster: int) -> np.ndarray:
        """The rows of a cluster, the most typical first."""
        rows = np.flatnonzero(self.assignments == cluster)
        return rows[np.argsort(-self.cosines[rows], kind="stable")]

    def typical_rows(self) -> np.ndarray:
        """The row nearest to each centre, [K]."""
        return np.array([self.members(cluster)[0] for cluster in range(len(self.centres))], int)


def k_means(vectors: np.ndarray, count: int, *, seed: int = 0) -> Clusters:
    """At most `count` clusters of one or more unit vectors. None of them is empty."""
    centres = _spread_seeds(vectors, count, np.random.default_rng(seed))
    assignments = (vectors @ centres.T).argmax(axis=1)
    for _ in range(_MAX_ITERATIONS):
        sums = (np.unique(assignments)[:, None] == assignments).astype(np.float32) @ vectors
        centres = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
        before, assignments = assignments, (vectors @ centres.T).argmax(axis=1)
        if np.array_equal(before, assignments):
            break
    sizes = np.bincount(assignments)
    order = np.argsort(-sizes, kind="stable")
    cosines = np.einsum("nf,nf->n", vectors, centres[assignments])
    kept = order[: np.count_nonzero(sizes)]
    return Clusters(centres[kept], np.argsort(order)[assignments], cosines)


def _spread_seeds(vectors: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): of a few far rows, the one that helps most.

    For unit vectors, the squared distance is proportional to 1 - cosine.
    """
    seeds = [int(random.integers(len(vectors)))]
    lengths = np.einsum("nf,nf->n", vectors, vectors)  # 1, or 0 for a row that is never a seed.
    distances = np.maximum(lengths - vectors @ vectors[seeds[0]], 0).astype(float)
    while len(seeds) < count and distances.max() > 1e-5:
        tried = random.choice(len(vectors), 2 + int(np.log(count)), p=distances / distances.sum())
        after = np.clip(1 - vectors[tried] @ vectors.T, 0, distances)
        best = after.sum(axis=1).argmin()
        seeds.append(int(tried[best]))
        distances = after[best]
    return np.asarray(vectors[seeds])
