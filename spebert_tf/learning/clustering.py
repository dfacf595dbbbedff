"""Groups of unit vectors, by k-means.

Shapes: N rows, F features, K clusters.
"""

import warnings
from typing import NamedTuple

import numpy as np

from spebert_tf.core.arrays import unit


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
    from sklearn import cluster, exceptions

    with warnings.catch_warnings():
        # Copies make fewer clusters.
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        fitted = cluster.KMeans(min(count, len(vectors)), max_iter=30, random_state=seed)
        fitted.fit(vectors)
    centres, assignments = unit(fitted.cluster_centers_), fitted.labels_
    sizes = np.bincount(assignments)
    order = np.argsort(-sizes, kind="stable")
    cosines = np.einsum("nf,nf->n", vectors, centres[assignments])
    kept = order[: np.count_nonzero(sizes)]
    return Clusters(centres[kept], np.argsort(order)[assignments], cosines)
