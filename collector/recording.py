"""A recording: telemetry and events from files or a range of Prometheus, ready to replay."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from collector.errors import InputError
from collector.events import Event
from collector.kernel.log import KernelLog
from collector.naming import Directory
from collector.signals import TelemetrySettings

if TYPE_CHECKING:
    from collector.history import History
    from collector.samples import LongForm
    from collector.telemetry import Telemetry


class Recording:
    """NumPy and Arrow are loaded with the first samples: a kernel log needs neither."""

    def __init__(
        self, settings: TelemetrySettings, since: float = -inf, until: float = inf
    ) -> None:
        self._settings, self._since, self._until = settings, since, until
        self._history: History | None = None
        self._logs: list[KernelLog] = []
        self._sampled: set[str] = set()
        self.events: list[Event] = []
        """In time order."""
        self.notes: list[str] = []
        """Sentences for the user, about what was skipped or assumed."""
        self.boots: list[tuple[float, str]] = []
        """As logs show them, for the nodes that have no samples to show them."""
        self.spans: dict[str, list[tuple[float, float]]] = {}
        """By node: the times that the samples, and each of its logs, cover."""
        self.start, self.end = inf, -inf

    @property
    def nodes(self) -> set[str]:
        return set(self.spans)

    @property
    def watched(self) -> tuple[float, float]:
        """That of the samples, if any: a log may reach much further back, for a single node."""
        history = self._history
        return (history.start, history.end) if history and self._sampled else (self.start, self.end)

    def add_log(self, log: KernelLog) -> None:
        self._logs.append(log)
        self.notes += log.notes

    def add_rows(self, batches: Iterable["LongForm"]) -> None:
        from collector.history import History
        from collector.samples import samples_of

        for rows in batches:
            self._history = self._history or History(self._settings)
            self._history.step = self._history.step or rows.step
            samples = samples_of(rows, self._history.index)
            if (self._since, self._until) != (-inf, inf):
                times = samples.times / 1000
                samples = samples[(times >= self._since) & (times <= self._until)]
            self._history.add(samples)

    def finish(self, source: str) -> None:
        """Call once all is added. With nothing to judge it raises, lest that pass for health."""
        events: list[Event] = []
        if self._history:
            self._sampled, events = self._history.nodes(), self._history.events()
            self.start, self.end = self._history.start, self._history.end
            self.spans = {node: [(self.start, self.end)] for node in self._sampled}
            self.notes += self._history.index.namesakes()
        judged = bool(events) or (self._history is not None and self._history.has_signals())
        aliases = Directory([*self._settings.node_aliases.items(), *((n, n) for n in self.nodes)])
        for log in self._logs:
            if log.end >= self._since and log.start <= self._until:
                judged = True
                events += self._take(log, {node: aliases.find(node) or node for node in log.nodes})
        if not judged:
            raise InputError(f"{source}: {self._why_empty()}")
        wanted = (
            e for e in events if (e.last_time or e.time) >= self._since and e.time <= self._until
        )
        self.events = sorted(dict.fromkeys(wanted), key=lambda event: event.time)

    def _take(self, log: KernelLog, names: dict[str, str]) -> list[Event]:
        start, end = max(log.start, self._since), min(log.end, self._until)
        self.start, self.end = min(self.start, start), max(self.end, end)
        for node in names.values():
            self.spans.setdefault(node, []).append((start, end))
        boots = ((time, names[node]) for time, node in log.boots if start <= time <= end)
        self.boots += (boot for boot in boots if boot[1] not in self._sampled)
        return [replace(event, node=names[event.node]) for event in log.events]

    def _why_empty(self) -> str:
        if self.start > self.end and (self._since, self._until) != (-inf, inf):
            return "nothing was recorded in that range of time. Check --since and --until."
        return (
            "no metric in it is one that steadyrun knows, on a node that it can name. "
            "docs/signals.md lists them, and says how to add your own."
        )

    def chunks(self) -> Iterator["Telemetry"]:
        """In time order."""
        return self._history.chunks() if self._history else iter(())

    def close(self) -> None:
        if self._history:
            self._history.close()
