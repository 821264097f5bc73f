"""Figures from few observations, each with how far it can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

_TAIL = 0.025
_Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


def time_between(failures: float, in_service: float) -> Estimate | None:
    """The mean time between failures, with the exact interval of a Poisson count."""
    from scipy.special import gammaincinv

    # Less than one is a node's share of the failures of jobs that it ran with others.
    if failures < 1 or in_service <= 0:
        return None
    return Estimate(
        in_service / failures,
        in_service / float(gammaincinv(failures + 1, 1 - _TAIL)),
        in_service / float(gammaincinv(failures, _TAIL)),
    )


def proportion(hits: int, tries: int) -> Estimate | None:
    """A share, with Wilson's interval."""
    if not tries:
        return None
    middle = (hits + _Z**2 / 2) / (tries + _Z**2)
    reach = _Z * sqrt(hits * (tries - hits) / tries + _Z**2 / 4) / (tries + _Z**2)
    return Estimate(hits / tries, max(0.0, middle - reach), min(1.0, middle + reach))


def time_until(share: float, finished: Sequence[float], running: Sequence[float]) -> float | None:
    """How long until that share of repairs is done (Kaplan-Meier), or None if it is not yet.

    Leaving out the repairs that are still running would leave out the longest.
    """
    done = np.sort(finished)
    longer = len(running) - np.searchsorted(np.sort(running), done)
    under_way = len(done) - np.arange(len(done)) + longer
    reached = done[np.cumprod(1 - 1 / under_way) <= 1 - share + 1e-9]
    return float(reached[0]) if len(reached) else None
