"""The latest summaries of each node, beside its own earlier ones and its peers'."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collector.telemetry import NO_JOB
from detectors.arrays import Indexes, Numbers, aligned, known, median, only, peer_median
from detectors.summaries import KEPT, PERIOD, Summary

# A checkpoint or an evaluation that straddles two periods moves both, but not three.
LASTING = 3
_OWN_PAST = 2


@dataclass(frozen=True)
class Comparison:
    """Levels are [period, node, signal, lowest or highest device], in each node's present job."""

    history: Sequence[Summary]
    signals: tuple[str, ...]

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.history[-1].nodes

    @property
    def onset(self) -> float:
        return self.history[-1].end - LASTING * PERIOD

    @cached_property
    def jobs(self) -> Indexes:
        """For each node, a number from 0 that it shares with its peers."""
        return np.unique(self.history[-1].jobs, return_inverse=True)[1]

    @cached_property
    def peer_count(self) -> Indexes:
        return np.where(self.history[-1].jobs == NO_JOB, 0, np.bincount(self.jobs)[self.jobs] - 1)

    def _levels(self, periods: int) -> Numbers:
        """A job that starts again deals its ranks anew, so a node's past ends at any break."""
        in_job, levels = self.peer_count > 0, []
        for each in self.history[: -periods - 1 : -1]:
            in_job = in_job & (
                aligned(each.jobs, each.nodes, self.nodes, NO_JOB) == self.history[-1].jobs
            )
            levels.append(only(each.levels_of(self.nodes, self.signals), in_job[:, None, None]))
        return np.stack(levels[::-1])

    @cached_property
    def latest(self) -> Numbers:
        return self._levels(1)

    @cached_property
    def recent(self) -> Numbers:
        return self._levels(LASTING)

    @cached_property
    def usual(self) -> Numbers:
        before = self._levels(KEPT)[:-LASTING]
        return only(median(before), known(before).sum(axis=0) >= _OWN_PAST)

    def peers(self, levels: Numbers) -> Numbers:
        periods, nodes, signals, ends = levels.shape
        columns = np.arange(periods * signals * ends).reshape(periods, 1, signals, ends)
        return peer_median(levels, columns * nodes + self.jobs[:, None, None])


def history_until(summaries: Sequence[Summary], last: int) -> Sequence[Summary]:
    """The periods that lead up to one, or none if they are too few or have a gap at the end."""
    end = summaries[last].end
    history = [
        each
        for each in summaries[max(0, last + 1 - KEPT) : last + 1]
        if each.end > end - KEPT * PERIOD
    ]
    if len(history) < LASTING + _OWN_PAST or history[-LASTING].end != end - (LASTING - 1) * PERIOD:
        return ()
    return history
