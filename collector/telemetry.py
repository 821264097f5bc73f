"""Telemetry: every signal as an array of [time, node, device] on one time grid."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
NO_JOB = -1


@dataclass(frozen=True)
class Series:
    """One signal, NaN where nothing was seen. A counter holds its increase."""

    values: Values
    devices: tuple[str, ...]


@dataclass(frozen=True)
class Telemetry:
    """A stretch of samples. Row i holds what was known at `times[i]`, and nothing later."""

    times: NDArray[np.float64]
    step: float
    nodes: tuple[str, ...]
    series: Mapping[str, Series]
    jobs: NDArray[np.int32]
    """[time, node]: an index into `job_names`, or NO_JOB."""
    job_names: tuple[str, ...]
