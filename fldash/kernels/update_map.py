"""A 2-D map of the directions of a round's updates, turned to match the round before."""

from typing import Any

import numpy as np
from scipy.linalg import eigh, orthogonal_procrustes


def place(cosine_distances: np.ndarray, clients: list[int], memory: dict[str, Any]) -> np.ndarray:
    """[n, 2] positions by classical scaling, with a mean squared radius of 1. `memory` keeps the last ones."""
    count = len(clients)
    points = np.zeros((count, 2))
    if count < 2 or not cosine_distances.any():
        return points
    # A cosine distance is half the squared distance between unit vectors, which is what classical scaling takes.
    row_means = cosine_distances.mean(axis=0)
    products = row_means + row_means[:, None] - row_means.mean() - cosine_distances
    spectrum, axes = eigh(products, subset_by_index=(count - 2, count - 1), driver="evx", check_finite=False)
    points[:, : len(spectrum)] = (axes * np.sqrt(np.maximum(spectrum, 0)))[:, ::-1]
    points /= np.sqrt((points**2).sum(axis=1).mean()) or 1

    before = dict(zip(memory.get("clients", []), memory.get("points", []), strict=True))
    common = [row for row, client in enumerate(clients) if client in before]
    if common:
        turn, _ = orthogonal_procrustes(points[common], [before[clients[row]] for row in common], check_finite=False)
        points = points @ turn
    memory.update(clients=clients, points=points.tolist())
    return points
