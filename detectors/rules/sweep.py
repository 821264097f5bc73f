"""The sweep: every signal against the node's own past and its job's peers. And the straggler.

Both read the ten-minute summaries, on a log scale, so that a difference is a ratio.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from collector.clock import say_duration
from collector.signals import Signal
from collector.telemetry import NO_JOB
from detectors.arrays import Indexes, Mask, Numbers, aligned, known, median, only, peer_median
from detectors.findings import Finding, Kind
from detectors.limits import Limits
from detectors.significance import discoveries, log_scale, robust_z
from detectors.signs import Sign
from detectors.summaries import KEPT, PERIOD, Summary

# A checkpoint that straddles two periods moves both, but not three.
LASTING = 3
_OWN_PAST = 2
_PEERS = 3
_WORTH_TESTING = 4
# NFS is what the host's network carries, and GPUs are what draws the node's power.
_SAME_AS = {"network": "nfs", "power": "gpu"}


@dataclass(frozen=True)
class Comparison:
    """The last periods against those before them, for the nodes that are in a job with peers."""

    history: Sequence[Summary]
    catalog: Mapping[str, Signal]
    names: tuple[str, ...]

    @cached_property
    def _in_job(self) -> Mask:
        jobs = self.history[-1].jobs
        _, group, sizes = np.unique(jobs, return_inverse=True, return_counts=True)
        return np.asarray((jobs != NO_JOB) & (sizes[group] > 1))

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        latest = self.history[-1].nodes
        return latest if self._in_job.all() else tuple(np.array(latest)[self._in_job].tolist())

    @cached_property
    def jobs(self) -> Indexes:
        return np.unique(self.history[-1].jobs[self._in_job], return_inverse=True)[1]

    def raw(self, periods: slice) -> Numbers:
        """[period, node, signal, lowest or highest device], where the node had the same job."""
        job, levels = self.history[-1].jobs[self._in_job], []
        for each in self.history[periods]:
            same_job = aligned(each.jobs, each.nodes, self.nodes, NO_JOB) == job
            levels.append(only(each.levels_of(self.nodes, self.names), same_job[:, None, None]))
        return np.stack(levels)

    def scaled(self, raw: Numbers) -> Numbers:
        return log_scale(raw, [self.catalog[name] for name in self.names], axis=-2)

    @cached_property
    def usual(self) -> Numbers:
        before = self.raw(slice(-LASTING))
        return only(median(before), known(before).sum(axis=0) >= _OWN_PAST)

    @cached_property
    def recent(self) -> Numbers:
        return self.raw(slice(-LASTING, None))

    def groups(self, shape: tuple[int, ...]) -> Indexes:
        """One for each job, and each period and signal in it."""
        periods, _, signals, ends = shape
        columns = np.arange(periods * signals * ends).reshape(periods, 1, signals, ends)
        return columns * len(self.nodes) + self.jobs[:, None, None]

    def peers(self, values: Numbers) -> Numbers:
        return peer_median(values, self.groups(values.shape))


def history_until(summaries: Sequence[Summary], last: int) -> Sequence[Summary]:
    """The periods that lead up to one, or none if they are too few or have a gap at the end."""
    end = summaries[last].end
    history = [each for each in summaries[max(0, last + 1 - KEPT) : last + 1] if each.signals]
    history = [each for each in history if each.end > end - KEPT * PERIOD]
    if len(history) < LASTING + _OWN_PAST or history[-LASTING].end != end - (LASTING - 1) * PERIOD:
        return ()
    return history


def sweep(
    history: Sequence[Summary], catalog: Mapping[str, Signal], time: float, limits: Limits
) -> Iterator[Sign]:
    """Several independent families of signals have left the node's past and its peers, together."""
    names = tuple(name for name in history[-1].signals if name in catalog)
    whole = Comparison(history, catalog, names)
    if not names or not whole.nodes:
        return
    size = np.log(limits.sweep_change)
    # Nearly always no node is even apart from its peers, and that is cheap to see.
    latest = whole.scaled(whole.raw(slice(-1, None)))
    has_peers = np.bincount(whole.jobs)[whole.jobs] > _PEERS
    apart = (np.abs(latest - whole.peers(latest))[0] >= size).any(axis=2) & has_peers[:, None]
    apart &= _families(apart, names, catalog)[:, None] >= limits.sweep_families
    if not apart.any():
        return
    narrow = Comparison(history, catalog, tuple(np.array(names)[apart.any(axis=0)].tolist()))
    recent = narrow.scaled(narrow.recent)
    change = recent - narrow.scaled(narrow.usual)
    surprise = change - narrow.peers(change)
    z = robust_z(surprise[-1:], narrow.peers(np.abs(surprise[-1:])))[0]
    evidence = np.concatenate([change, surprise, recent - narrow.peers(recent)])
    moved = ((evidence >= size).all(axis=0) | (evidence <= -size).all(axis=0)) & has_peers[
        :, None, None
    ]
    moved &= np.abs(z) >= _WORTH_TESTING
    together = _families(moved.any(axis=2), narrow.names, catalog) >= limits.sweep_families
    for node in np.flatnonzero(together).tolist():
        tested = partial(
            _tested, narrow, node, only(z, moved), int(known(latest).sum()), time, limits
        )
        yield Sign(time, narrow.nodes[node], Kind.SWEEP, tested)


def _families(moved: Mask, names: Sequence[str], catalog: Mapping[str, Signal]) -> Indexes:
    """For each node, how many families its moved signals are from."""
    families = np.array([_SAME_AS.get(catalog[n].family, catalog[n].family) for n in names])
    return np.sum(
        [moved[:, families == each].any(axis=1) for each in set(families.tolist())], axis=0
    )


def _tested(
    seen: Comparison, node: int, z: Numbers, tests: int, time: float, limits: Limits
) -> Finding | None:
    peers = np.broadcast_to((np.bincount(seen.jobs)[seen.jobs] - 1)[:, None, None], z.shape)
    real = discoveries(z, peers, tests) <= limits.sweep_false_discovery_rate
    if _families(real.any(axis=2), seen.names, seen.catalog)[node] < limits.sweep_families:
        return None
    strength = np.where(real[node], np.abs(z[node]), 0)
    strongest: dict[str, tuple[int, int]] = {}
    for place in np.argsort(-strength, axis=None, kind="stable")[: real[node].sum()].tolist():
        strongest.setdefault(seen.catalog[seen.names[place // 2]].family, divmod(place, 2))
    now, others = seen.recent[-1, node], seen.peers(seen.recent[-1:])[0, node]
    moves = "; ".join(
        f"{seen.names[at[0]]} is {now[at]:.3g} against its usual {seen.usual[node][at]:.3g} "
        f"and its peers' {others[at]:.3g}"
        for at in strongest.values()
    )
    span = LASTING * PERIOD
    evidence = f"unrelated signals have moved together for {say_duration(span)}: {moves}"
    signals = tuple(seen.names[signal] for signal, _ in strongest.values())
    return Finding(Kind.SWEEP, history_start(seen), time, evidence, signals=signals)


def history_start(seen: Comparison, periods: int = LASTING) -> float:
    return seen.history[-1].end - periods * PERIOD
