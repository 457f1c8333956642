"""Rényi accounting for Gaussian noise on a sum over clients that are drawn without replacement."""

from functools import lru_cache

import numpy as np
from scipy.special import gammaln, logsumexp

ORDERS = np.concatenate([np.arange(11, 110) / 10, np.arange(11, 64), [128, 256, 512, 1024]])
HIGHEST_SAMPLED_ORDER = 256
LEAST_NOISE = 0.2
"""With less, nothing is claimed for sampling, which then gains little."""


def _log_central_moments(noise: float, powers: np.ndarray) -> np.ndarray:
    """Of the likelihood ratio, by quadrature. As alternating sums they would lose every digit."""
    z, step = np.linspace(-15, 15 + powers.max() / noise, 8000, retstep=True)
    log_ratio = z / noise - 0.5 / noise**2
    with np.errstate(divide="ignore"):
        log_offset = np.maximum(log_ratio, 0) + np.log(-np.expm1(-np.abs(log_ratio)))
    return logsumexp(powers[:, None] * log_offset - z**2 / 2, axis=1) + np.log(step / np.sqrt(2 * np.pi))


def _sampled_log_moments(noise: float, share: float) -> np.ndarray:
    """For the orders 1, 2, 3 and so on, by Wang, Balle and Kasiviswanathan (AISTATS 2019)."""
    terms = np.arange(2, HIGHEST_SAMPLED_ORDER + 1)
    even = _log_central_moments(noise, np.arange(0, HIGHEST_SAMPLED_ORDER + 1, 2).clip(2))
    for_gaussians = np.log(4) + (even[terms // 2] + even[(terms + 1) // 2]) / 2
    for_any_noise = np.log(2) + terms * (terms - 1) / (2 * noise**2)
    bounds = terms * np.log(share) + np.minimum(for_gaussians, for_any_noise)
    moments = [0.0]
    for order in terms:
        own = terms[: order - 1]
        ways = gammaln(order + 1) - gammaln(own + 1) - gammaln(order - own + 1)
        moments.append(np.logaddexp(0, logsumexp(ways + bounds[: order - 1])))
    return np.array(moments)


@lru_cache(maxsize=16)
def _costs(noise: float, share: float) -> np.ndarray:
    """Of one round, for each of `ORDERS`. They add up over rounds."""
    with np.errstate(divide="ignore", over="ignore"):
        costs = ORDERS / (2 * np.square(noise))
    if share >= 1 or noise < LEAST_NOISE:
        return costs
    moments = _sampled_log_moments(noise, share)
    # The log moment is convex in the order, so a straight line between whole orders bounds it.
    between = np.interp(ORDERS, np.arange(1, len(moments) + 1), moments, right=np.inf)
    return np.minimum(costs, between / (ORDERS - 1))


def epsilon(noise: float, share: float, rounds: int, delta: float) -> float:
    """`noise` is the deviation over the sensitivity, and `share` that of the clients drawn in each round."""
    spent = rounds * _costs(noise, share) + np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1)
    return max(0.0, float(spent.min()))
