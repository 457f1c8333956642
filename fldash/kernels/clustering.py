"""HDBSCAN as FLAME uses it."""

import numpy as np

NO_CLUSTER = -1


def majority_cluster(distances: np.ndarray) -> np.ndarray:
    """Label 0 for the rows in the one cluster that holds a majority, and -1 for the rest."""
    import hdbscan  # takes seconds, which only those who cluster should pay

    if len(distances) < 3 or not distances.any():
        return np.zeros(len(distances), dtype=np.int64)
    labels = hdbscan.HDBSCAN(
        metric="precomputed", min_cluster_size=len(distances) // 2 + 1, min_samples=1, allow_single_cluster=True
    ).fit_predict(distances.copy())
    # With no cluster at all, nothing sets any client apart.
    return np.where((labels >= 0) | (labels < 0).all(), 0, NO_CLUSTER)
