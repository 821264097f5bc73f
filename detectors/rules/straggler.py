"""The node that its job waits for. Low power marks the victims, so it never names the culprit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from collector.signals import Signal
from detectors.arrays import known
from detectors.findings import Finding, Kind, Urgency
from detectors.limits import Limits
from detectors.rules.sweep import Comparison, history_start
from detectors.signs import Sign, sign_of
from detectors.summaries import Summary

_SLOWING = (Kind.THERMAL, Kind.HELD_CLOCK, Kind.LINK_DOWN, Kind.PACKET_LOSS, Kind.NFS_SLOW)
CAUSES = (*_SLOWING, Kind.PCIE, Kind.NVLINK)
_EFFORT = ("tensor_active", "gpu_power", "gpu_utilization")
_PERIODS = 2
_KEPT_UP = 0.9
_AHEAD_OF_PEERS = 1.15
_FEW = 0.1


def straggler(
    history: Sequence[Summary],
    catalog: Mapping[str, Signal],
    time: float,
    limits: Limits,
    working: Mapping[str, str],
    causes: Mapping[str, Kind],
) -> Iterator[Sign]:
    """The job has slowed, and one node alone still works flat out, or shows a cause.

    Either opens a watch. The two are independent, so together they exclude.
    `working` names the job of each node whose job is at work on most of its nodes.
    """
    seen = Comparison(history, catalog, tuple(name for name in _EFFORT if name in catalog))
    if not seen.names or not seen.nodes:
        return
    level = seen.recent[-_PERIODS:, :, :, 1:]
    usual = seen.usual[:, :, 1:]
    share = level / np.where(usual > 5, usual, np.nan)
    peers_share = seen.peers(share)
    slowed = (peers_share < limits.slowed_share).all(axis=0)[:, :, 0]
    if not slowed.any():
        return
    ahead = (share >= _KEPT_UP) & (level >= _AHEAD_OF_PEERS * seen.peers(level))
    flat_out = ahead.all(axis=0)[:, :, 0] & slowed
    works_on = flat_out.any(axis=1)
    few = np.bincount(seen.jobs, works_on) <= np.maximum(1, _FEW * np.bincount(seen.jobs))
    has_cause = np.array([causes.get(node) in _SLOWING for node in seen.nodes]) & slowed.any(axis=1)
    only_one = np.bincount(seen.jobs, has_cause | works_on) == 1
    named = works_on & few[seen.jobs] | has_cause & only_one[seen.jobs]
    for index in np.flatnonzero(named).tolist():
        node, works = seen.nodes[index], bool(works_on[index])
        if node not in working:
            continue
        column = int((flat_out if works else slowed)[index].argmax())
        at, signal = (-1, index, column, 0), seen.names[column]
        reasons = [f"its own is at {share[at]:.0%}"] if works and known(share[at]) else []
        reasons += [f"it shows a cause ({causes[node]})"] if node in causes else []
        evidence = (
            f"job {working[node]} waits for this node: the others' {signal} has fallen to "
            f"{peers_share[at]:.0%} of their usual, while {' and '.join(reasons)}"
        )
        urgency = Urgency.NEXT_CHECKPOINT if len(reasons) > 1 else Urgency.NONE
        onset = history_start(seen, _PERIODS)
        finding = Finding(Kind.STRAGGLER, onset, time, evidence, urgency, signals=(signal,))
        yield sign_of(finding, node, None, job=working[node])
