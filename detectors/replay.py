"""A recording, put through the judge that the operator uses."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from collector.events import Event
from collector.telemetry import Telemetry
from detectors.findings import Incident, Kind, Trace
from detectors.judge import Judge
from detectors.limits import Limits

_SHORTEST_GAP = 300


@dataclass
class Replay:
    incidents: list[Incident] = field(default_factory=list)
    """In the order in which they were detected."""
    traces: dict[str, tuple[Trace, ...]] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    """Each once, however many sources reported it."""
    signals: set[str] = field(default_factory=set)
    gaps: list[tuple[float, float]] = field(default_factory=list)
    """Times in which nothing at all was sampled."""
    node_seconds: float = 0
    """How much was watched: the time covered by samples, added up over nodes."""


def replay(
    chunks: Iterable[Telemetry],
    events: Sequence[Event],
    limits: Limits,
    *,
    end: float | None = None,
    ignored: Collection[Kind] = frozenset(),
    with_traces: bool = False,
) -> Replay:
    """Events are in time order. `end` is the recording's, which a log may have after its samples."""
    judge, result = Judge(limits, ignored=ignored), Replay()
    incidents: dict[str, Incident] = {}
    queue = deque(events)

    def advance(chunk: Telemetry | None, until: float) -> None:
        due = [queue.popleft() for _ in _while_due(queue, until)]
        for incident in judge.advance(chunk, due, until if chunk is None else None):
            before = incidents.get(incident.id)
            incidents[incident.id] = incident
            is_news = not before or before.kind is not incident.kind
            if with_traces and is_news and (traces := judge.traces(incident)):
                result.traces[incident.id] = traces
        result.events += judge.events

    last: float | None = None
    for chunk in chunks:
        if len(chunk.times):
            advance(chunk, float(chunk.times[-1]))
            _note_coverage(result, chunk, last, len(judge.reporting) or len(chunk.nodes))
            last = float(chunk.times[-1])
    advance(None, max(end or 0, last or 0, events[-1].time if events else 0))
    result.incidents = sorted(incidents.values(), key=lambda each: (each.detected_at, each.id))
    return result


def _while_due(queue: deque[Event], until: float) -> Iterator[None]:
    while queue and queue[0].time <= until:
        yield


def _note_coverage(result: Replay, chunk: Telemetry, last: float | None, nodes: int) -> None:
    result.signals.update(chunk.series)
    times = np.append(chunk.times[0] if last is None else last, chunk.times)
    elapsed = np.diff(times)
    is_gap = elapsed > max(_SHORTEST_GAP, 3 * chunk.step)
    result.gaps += zip(times[:-1][is_gap].tolist(), times[1:][is_gap].tolist(), strict=True)
    result.node_seconds += float(elapsed[~is_gap].sum()) * nodes
