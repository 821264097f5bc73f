"""The judge: telemetry and events in, incidents out. A live run and a replay share it."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, partial
from math import inf

import numpy as np

from collector.events import Event, Remedy
from collector.telemetry import NO_JOB, Telemetry
from detectors import memory as saved
from detectors.arrays import known
from detectors.context import NodeContext
from detectors.findings import Finding, Incident, Kind, Trace, Urgency
from detectors.incidents.fleet import Surroundings
from detectors.incidents.happenings import Happenings
from detectors.incidents.ledger import Ledger
from detectors.limits import Limits
from detectors.needs import GPU_LIFE
from detectors.seen import FIRST_SEEN, RECENTLY, Seen
from detectors.signs import sign_of
from detectors.summaries import without_increases
from detectors.survey import survey
from detectors.traces import traces_of
from detectors.window import slid, window_seconds

_ENDED_ARE_KEPT = 3600
_FRESH_SAMPLES = 3
_SEEN_ON_GPUS = (
    Kind.GPU_LOST,
    Kind.THERMAL,
    Kind.HELD_CLOCK,
    Kind.ROW_REMAP,
    Kind.PCIE,
    Kind.NVLINK,
)


class Judge:
    def __init__(
        self, limits: Limits, memory: bytes | None = None, ignored: Collection[Kind] = frozenset()
    ) -> None:
        """Findings of the `ignored` kinds never exist. Memory that cannot be read is ignored."""
        self._limits = limits
        self._memory = saved.from_bytes(memory) if memory else saved.Memory()
        self._ledger = Ledger(limits, self._memory.book, ignored)
        self._window: Telemetry | None = None
        self._tidied_at = -inf
        self.events: list[Event] = []
        """The events of the last `advance` that were news, among them those of the Xid gauge."""
        self.reporting: frozenset[str] = frozenset()
        """The nodes whose GPUs have fresh samples."""
        self.telemetry_at: float | None = None
        """The time of the newest row in which a node reported."""

    @property
    def window(self) -> float:
        """How many seconds of samples the detectors look back on."""
        return window_seconds(self._limits, self._memory.step)

    @property
    def resume_from(self) -> float | None:
        """Where a restored judge wants its samples from. Those it has judged refill its window."""
        until = self._memory.judged_until
        return None if until is None else until - self.window - 1

    @property
    def incidents(self) -> tuple[Incident, ...]:
        """Those that are open, and those that ended in the last hour or so."""
        book = self._memory.book
        return tuple(episode.incident() for episode in (*book.ended, *book.open_episodes()))

    def traces(self, incident: Incident) -> tuple[Trace, ...]:
        """Call it soon after the incident changed, while its samples are in the window."""
        return traces_of(incident, self._window, self._memory.past) if self._window else ()

    def save(self) -> bytes:
        return saved.to_bytes(self._memory)

    def advance(
        self,
        chunk: Telemetry | None,
        events: Iterable[Event] = (),
        now: float | None = None,
        context: Mapping[str, NodeContext] | None = None,
    ) -> list[Incident]:
        """Judge what is new, and return the incidents that opened, changed or ended.

        Events may come early, late or again. Without `now`, time stops at the chunk's end.
        """
        context = context or {}
        seen, fresh = self._look(chunk, context) if chunk and len(chunk.times) else (None, None)
        around = Surroundings(context, partial(self._jobs_at, lru_cache(4)(self._jobs_in_row)))
        memory = self._memory
        rules = Happenings(
            self._limits, memory.journal, self._ledger, around, memory.step, self._gpu_at
        )
        for node, about in context.items():
            if about.released_at:
                self._ledger.release(node, about.released_at)
        too_old = self._tidied_at - self._remembers
        queue = deque(sorted((e for e in events if e.time >= too_old), key=lambda e: e.time))
        if seen and fresh:
            self._judge_rows(seen, fresh, rules, queue)
        _hear(rules, queue, inf)
        now = memory.judged_until if now is None else now
        if now is not None:
            rules.pass_time(now)
            self._follow_scheduler(around, now)
            self._tidy(context, now)
        self.events = rules.admitted
        return self._ledger.changes()

    def _look(
        self, chunk: Telemetry, context: Mapping[str, NodeContext]
    ) -> tuple[Seen | None, Telemetry | None]:
        memory = self._memory
        if self._window and chunk.times[0] <= self._window.times[-1]:
            chunk = chunk.between(self._window.times[-1])
            if not len(chunk.times):
                return None, None
        memory.step = chunk.step
        levels = without_increases(chunk)
        self._window = slid(self._window, levels, self.window)
        memory.past.extend(levels)
        judged_until = -inf if memory.judged_until is None else memory.judged_until
        first_new = int(np.searchsorted(self._window.times, judged_until, side="right"))
        seen = Seen(self._window, first_new, memory.past, memory.marks, context)
        self._note_who_reports(seen)
        if first_new == len(seen.times):
            return None, None
        return seen, chunk if chunk.times[0] > judged_until else chunk.between(judged_until)

    def _note_who_reports(self, seen: Seen) -> None:
        recent = seen.times >= seen.times[-1] - seen.span(0, _FRESH_SAMPLES)
        reporting = np.flatnonzero(seen.gpus_report[recent].any(axis=(0, 2))).tolist()
        self.reporting = frozenset(seen.telemetry.nodes[node] for node in reporting)
        if len(alive := seen.times[seen.reports.any(axis=(1, 2))]):
            self.telemetry_at = float(alive[-1])

    def _judge_rows(
        self, seen: Seen, fresh: Telemetry, rules: Happenings, queue: deque[Event]
    ) -> None:
        memory, ledger, step = self._memory, self._ledger, seen.telemetry.step
        previous = -inf if memory.judged_until is None else memory.judged_until
        # What a node has after planned work is what it is meant to have.
        planned = {node for node, about in seen.context.items() if about.planned_work}
        memory.marks.forget(FIRST_SEEN, planned - memory.book.nodes.keys())
        found = survey(seen, fresh, previous, self._limits)
        places = {node: place for place, node in enumerate(seen.telemetry.nodes)}
        anyone_reports = seen.reports.any(axis=(1, 2)).tolist()

        def observed(row: int, node: str, kind: Kind) -> bool:
            reports = seen.gpus_report if kind in _SEEN_ON_GPUS else seen.reports
            return node in places and bool(reports[row, places[node], 0])

        for row, time in enumerate(seen.times[seen.new].tolist(), seen.first_new):
            _hear(rules, queue, time)
            rules.pass_time(time)
            for change in found.changes.get(time, ()):
                rules.take(change)
            ledger.take(found.signs.get(time, ()), rules.around)
            if anyone_reports[row]:
                ledger.age(time, min(time - previous, step), step, partial(observed, row))
            memory.judged_until = previous = time

    def _jobs_at(
        self, in_row: Callable[[int], Mapping[str, str]], time: float
    ) -> Mapping[str, str]:
        if not self._window or time < self._window.times[0]:
            return {}
        return in_row(int(np.searchsorted(self._window.times, time, side="right")) - 1)

    def _jobs_in_row(self, row: int) -> Mapping[str, str]:
        """A node that has just gone silent, or missed a scrape, still has its last job."""
        assert self._window
        window = self._window
        first = int(np.searchsorted(window.times, window.times[row] - RECENTLY))
        rows = slice(first, row + 1)
        reports = window.jobs[rows] != NO_JOB
        for signal in GPU_LIFE:
            reports |= known(window[signal][rows, :, 0])
        last = row - reports[::-1].argmax(axis=0)
        jobs = window.jobs[last, np.arange(len(window.nodes))].tolist()
        names = (*window.job_names, "")
        return {
            window.nodes[n]: names[jobs[n]] for n in np.flatnonzero(reports.any(axis=0)).tolist()
        }

    def _gpu_at(self, node: str, device: str) -> str:
        if self._window and ":" in device:
            for index in self._window.devices("xid"):
                if (gpu := self._window.gpus.get((node, index))) and gpu.pci == device:
                    return index
        return device

    def _follow_scheduler(self, around: Surroundings, now: float) -> None:
        """Other agents' conditions stand while they are set. A deleted node is not silent."""
        context, ledger = around.context, self._ledger
        for node, about in context.items():
            for condition in about.conditions:
                finding = Finding(
                    Kind.NODE_CONDITION,
                    condition.since,
                    condition.since,
                    f"condition {condition.name}: {condition.message}",
                    Urgency.NOW if condition.fatal else Urgency.NONE,
                    Remedy.INVESTIGATE,
                    condition.name,
                )
                lasts = now - condition.since + self._limits.fatal_lasts
                ledger.take([sign_of(finding, node, lasts, own=condition.fatal)], around)
        for node in list(ledger.book.nodes) if context else ():
            conditions = {each.name for each in context[node].conditions} if node in context else ()
            is_gone = node not in context and node not in self.reporting
            over = [
                each
                for each in ledger.standings(node)
                if (is_gone and each.lapses_at is None)
                or (
                    each.finding.kind is Kind.NODE_CONDITION
                    and each.finding.device not in conditions
                )
            ]
            ledger.end(node, over, now)

    @property
    def _remembers(self) -> float:
        limits = self._limits
        return max(limits.fatal_lasts, limits.recurrence_within, limits.link_flaps_within)

    def _tidy(self, context: Mapping[str, NodeContext], now: float) -> None:
        if now < self._tidied_at + _ENDED_ARE_KEPT:
            return
        self._tidied_at, book = now, self._memory.book
        self._memory.journal.forget(now - self._remembers)
        book.ended = [each for each in book.ended if (each.ended_at or 0) >= now - _ENDED_ARE_KEPT]
        if context:
            book.released_at = {n: time for n, time in book.released_at.items() if n in context}
            book.spent = {node: spent for node, spent in book.spent.items() if node in context}
            if self._window:
                self._window = self._window.of_nodes(context.keys() | self.reporting)


def _hear(rules: Happenings, queue: deque[Event], until: float) -> None:
    while queue and queue[0].time <= until:
        event = queue.popleft()
        rules.pass_time(event.time)
        rules.take(event)
