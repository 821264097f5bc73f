"""A history of any length, in any order: read once, spilled to disk by time, replayed in order."""

import errno
from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np
from numpy.typing import NDArray

from collector.errors import InputError
from collector.events import Event
from collector.grid import USUAL_STEP, Grid, choose_step
from collector.layout import Layout
from collector.reported import AGENT_EVENT_TIME, agent_events, xid_events
from collector.series import UNUSED, Samples, SeriesIndex, concatenate
from collector.signals import TelemetrySettings
from collector.telemetry import Telemetry

_SLOT = 600_000  # milliseconds; every step divides it, so no row lies across two slots
_SAMPLES_AT_ONCE = 1_000_000
_SLOTS_AT_ONCE = 30 * 144
_IN_MEMORY = 16 << 20
_FIELDS = (np.int32, np.int32, np.float64)  # series, milliseconds into the slot, value
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class _Batch:
    """Samples on disk, sorted by slot: one field after the other."""

    position: int
    slots: NDArray[np.int32]
    starts: NDArray[np.int32]
    """Of each slot's samples, and the end of the last one's."""


class History:
    def __init__(self, settings: TelemetrySettings) -> None:
        self.index = SeriesIndex(settings)
        self.start, self.end = np.inf, -np.inf
        self._file = SpooledTemporaryFile(_IN_MEMORY, prefix="steadyrun-")  # noqa: SIM115
        self._batches: list[_Batch] = []
        self._reports: list[Samples] = []
        self._first_seen = np.empty(0, np.int64)

    def close(self) -> None:
        self._file.close()

    def add(self, samples: Samples) -> None:
        if not len(samples):
            return
        self.start = min(self.start, samples.times.min() / 1000)
        self.end = max(self.end, samples.times.max() / 1000)
        unseen = np.full(len(self.index.table) - len(self._first_seen), _NEVER)
        self._first_seen = np.append(self._first_seen, unseen)
        np.minimum.at(self._first_seen, samples.series, samples.times)
        if self.index.reporting:
            self._reports.append(samples[self.index.table[:, 0][samples.series] == UNUSED])
        try:
            self._spill(samples)
        except OSError as error:
            cause = "is full" if error.errno == errno.ENOSPC else f"failed ({error.strerror})"
            raise InputError(
                f"{gettempdir()}: the folder for temporary files {cause}. "
                "A replay needs 20 bytes a sample there; set TMPDIR to another."
            ) from None

    def _spill(self, samples: Samples) -> None:
        slots = (samples.times - 1) // _SLOT
        offsets = (samples.times - slots * _SLOT).astype(np.int32)
        first = slots.min()
        slots -= first
        # NumPy sorts 16-bit numbers by radix, which is several times faster.
        narrow = slots.astype(np.uint16 if slots.max() < 1 << 16 else np.int32)
        order = np.argsort(narrow, kind="stable")
        narrow = narrow[order]
        starts = np.concatenate([[0], np.flatnonzero(narrow[1:] != narrow[:-1]) + 1, [len(order)]])
        position = self._file.seek(0, 2)
        for field in (samples.series, offsets, samples.values):
            self._file.write(field[order].data)
        present = narrow[starts[:-1]].astype(np.int32) + int(first)
        self._batches.append(_Batch(position, present, starts.astype(np.int32)))

    def nodes(self) -> set[str]:
        return set(Layout(self.index).nodes) if self._batches else set()

    def has_signals(self) -> bool:
        """Whether any sample is of a catalogued signal on a node."""
        signals = [row.signal for row in self.index.rows.items]
        known = np.array(
            [s.name in self.index.catalog.signals and s.name != "up" for s in signals] + [False]
        )
        row, origin = self.index.table[: len(self._first_seen), :2].T
        named = np.array([name is not None for name in self.index.nodes()], np.bool_)
        return bool((known[row] & named[origin] & (self._first_seen != _NEVER)).any())

    def chunks(self) -> Iterator[Telemetry]:
        grid = None
        for first, last in self._groups():
            samples = concatenate(self._read(batch, first, last) for batch in self._batches)
            grid = grid or Grid(self.index, self.index.settings.step or self._step())
            yield from grid.advance(samples)

    def _groups(self) -> Iterator[tuple[int, int]]:
        """Ranges of slots that hold about as many samples as are handled at once."""
        if not self._batches:
            return
        slots = np.unique(np.concatenate([batch.slots for batch in self._batches]))
        sizes = np.zeros(len(slots), np.int64)
        for batch in self._batches:
            sizes[np.searchsorted(slots, batch.slots)] += np.diff(batch.starts)
        totals, at = np.cumsum(sizes), 0
        while at < len(slots):
            full = np.searchsorted(totals, totals[at] - sizes[at] + _SAMPLES_AT_ONCE)
            stop = min(int(full) + 1, int(np.searchsorted(slots, slots[at] + _SLOTS_AT_ONCE)))
            yield int(slots[at]), int(slots[stop - 1])
            at = stop

    def _read(self, batch: _Batch, first: int, last: int) -> Samples:
        low, high = np.searchsorted(batch.slots, [first, last + 1])
        start, stop, size = (int(batch.starts[at]) for at in (low, high, -1))
        fields, position = [], batch.position
        for kind in _FIELDS:
            width = np.dtype(kind).itemsize
            self._file.seek(position + start * width)
            fields.append(np.frombuffer(self._file.read((stop - start) * width), kind))
            position += size * width
        series, offsets, values = fields
        slots = batch.slots[low:high].astype(np.int64) * _SLOT
        times = np.repeat(slots, np.diff(batch.starts[low : high + 1])) + offsets
        return Samples(series, times, values)  # type: ignore[arg-type]

    def _step(self) -> int:
        """From how the GPUs were scraped in the first half minute."""
        start = round(self.start * 1000)
        slot = (start - 1) // _SLOT
        early = concatenate(self._read(batch, slot, slot + 1) for batch in self._batches)
        of_gpus = np.array([row.signal.family == "gpu" for row in self.index.rows.items] + [False])
        row, origin, device = self.index.table[early.series, :3].T
        chosen = of_gpus[row] & (early.times <= start + USUAL_STEP * 1000)
        gpus = np.unique(origin[chosen].astype(np.int64) << 32 | device[chosen])
        early = early[chosen]
        early = early[np.lexsort([early.times, early.series])]
        gaps = np.diff(early.times)[np.diff(early.series) == 0]
        return choose_step(gaps[gaps > 0].min(initial=USUAL_STEP * 1000) / 1000, len(gpus))

    def events(self) -> list[Event]:
        """What the agent and the Xid counts reported during the history."""
        if not self._reports:
            return []
        reports = concatenate(self._reports)
        reports = reports[np.lexsort([reports.times, reports.series])]
        names, origins = self.index.nodes(), self.index.table[: len(self._first_seen), 1]
        watched_from = np.full(len(names), _NEVER)
        np.minimum.at(watched_from, origins, self._first_seen)
        events: list[Event] = []
        for series, labels in self.index.reporting.items():
            mine = reports[np.arange(*np.searchsorted(reports.series, [series, series + 1]))]
            if not len(mine) or not (node := names[origins[series]]):
                continue
            points = list(zip((mine.times / 1000).tolist(), mine.values.tolist(), strict=True))
            if labels["__name__"] == AGENT_EVENT_TIME:
                events += agent_events(labels, node, points)
            else:
                watched = watched_from[origins[series]] < mine.times[0]
                events += xid_events(labels, node, points, 0 if watched else None)
        return events
