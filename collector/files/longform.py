"""The columns of a long-form table, from CSV or Parquet: which is which, and what each holds."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from collector.errors import InputError
from collector.files.cells import AmbiguousError, Numbers, Times, epoch_milliseconds
from collector.files.defaults import Defaults
from collector.files.opening import UnrecognisedError
from collector.files.sheets import LONG_FORM, find_columns, lack, plain
from collector.samples import Label, LongForm, label, numbers
from collector.series import GPU_LABELS, JOB_LABELS

_LABELS: tuple[str, ...] = (
    "instance",
    "job",
    "gpu",
    "GPU_I_ID",
    "device",
    "port",
    "xid",
    "export",
    "operation",
)
_LABELS += ("protocol", "mountaddr", "transport", *JOB_LABELS, *GPU_LABELS)
_METRIC = re.compile(r"[\w:.-]+", re.ASCII)
_PER_MILLISECOND = {"s": 0.001, "ms": 1, "us": 1000, "ns": 1_000_000}


class Columns:
    def __init__(
        self, name: str, headers: Sequence[str], defaults: Defaults, numbers: Numbers | None = None
    ) -> None:
        self._name, self._defaults = name, defaults
        self._places = find_columns(headers, LONG_FORM)
        if len(self._places) < len(LONG_FORM):
            raise UnrecognisedError(f"{name}: {lack(LONG_FORM, self._places)}")
        for column, place in self._places.items():
            if [plain(header) for header in headers].count(plain(headers[place])) > 1:
                raise InputError(f"{name}: two {column} columns. Remove or rename one.")
        self.time, self.value = self._places["time"], self._places["value"]
        dates = find_columns(headers, {"date": ("date",)}).get("date", self.time)
        self._dates = None if dates == self.time else dates
        self._labels = self._label_places(headers)
        self._naming = [
            n for n in (*defaults.settings.node_labels, "instance") if n in self._labels
        ]
        if not self._naming and not defaults.node:
            raise InputError(f"{name}: no node column. Add one, or name the node with --node.")
        self._zone_known = "utc" in plain(headers[self.time])
        self._times = Times(UTC if self._zone_known else defaults.zone or UTC)
        self._numbers = numbers or Numbers()
        self.rows = self.skipped = 0
        self._first_skipped = ""

    def _label_places(self, headers: Sequence[str]) -> dict[str, int]:
        settings = self._defaults.settings
        own = [name for row in settings.catalog for name in row.device or ()]
        known = (*settings.node_labels, *own, *_LABELS)
        spelled = {plain(name): name for name in reversed(known)}
        self._known = {*known, "__name__"}
        places = {"__name__": self._places["metric"]}
        for place, header in enumerate(headers):
            row_numbers = not plain(header) or header.startswith(("Unnamed: ", "__index_level_"))
            if place not in (*self._places.values(), self._dates) and not row_numbers:
                name = header if header in known else spelled.get(plain(header), header)
                places.setdefault(name, place)
        return places

    def read(self, batch: pa.RecordBatch, where: Callable[[int], str] | None = None) -> LongForm:
        """`where` says on which line of the file a row of the batch stands."""
        where = where or (lambda row: f"row {self.rows + row + 1}")
        labels = {name: label(batch.column(place)) for name, place in self._labels.items()}
        self._drop_row_numbers(labels, len(batch))
        try:
            times = self._read_times(batch)
            values = self._read_values(batch.column(self.value))
        except AmbiguousError as error:
            raise InputError(f"{self._name}, {where(error.place)}: {error}.") from None
        except pa.ArrowException as error:
            raise InputError(
                f"{self._name}: no times and numbers in its columns ({error})."
            ) from None
        nameless = np.ones(len(batch), np.bool_)
        for name in self._naming:
            nameless &= _unless(bool, labels[name])
        if self._defaults.node and nameless.any():
            labels["instance"] = _filled(labels.get("instance"), nameless, self._defaults.node)
            nameless[:] = False
        lacks = {
            "time": times <= 0,
            "metric": _unless(_METRIC.fullmatch, labels["__name__"]),
            "node": nameless,
            "number": ~np.isfinite(values),
        }
        bad = np.logical_or.reduce(list(lacks.values()))
        if bad.any():
            first = int(bad.argmax())
            lacking = next(what for what, rows in lacks.items() if rows[first])
            self.skip(int(bad.sum()), f"{where(first)} has no {lacking}")
            times = np.where(bad, 0, times)
        self.rows += len(batch)
        return LongForm(times, values, labels)

    def skip(self, count: int, example: str) -> None:
        self.skipped += count
        self._first_skipped = self._first_skipped or example

    def notes(self) -> list[str]:
        """Once all is read. A table that is mostly unreadable is an error."""
        if not self.rows:
            raise UnrecognisedError(f"{self._name}: a header, but no rows. Export it again.")
        skipped = f"{self.skipped:,} of {self.rows:,} rows ({self._first_skipped})"
        if self.skipped > self.rows / 2:
            raise InputError(f"{self._name}: cannot read {skipped}. See docs/inputs.md.")
        notes = [f"skipped {skipped}"] if self.skipped else []
        if self._times.zone_assumed and not (self._zone_known or self._defaults.zone):
            notes.append("its times name no zone, and were read as UTC; --timezone says otherwise")
        if self._times.repeated_hour:
            notes.append("it has times from a change of the clocks, which may be an hour off")
        return [f"{self._name}: {note}." for note in notes]

    def _drop_row_numbers(self, labels: dict[str, Label], rows: int) -> None:
        """A column that differs in nearly every row is no label, and would make each a series."""
        for name in labels.keys() - self._known:
            if len(labels[name].texts) > max(20, 0.9 * rows):
                del labels[name], self._labels[name]

    def _read_times(self, batch: pa.RecordBatch) -> NDArray[np.int64]:
        column = _decoded(batch.column(self.time))
        if pa.types.is_timestamp(column.type):
            return self._read_timestamps(column)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return epoch_milliseconds(_floats(column))
        cells = label(column)
        if self._dates is not None and len(cells.texts[0]) < len("2026-03-02 0:00"):
            dates = label(batch.column(self._dates))
            pairs = dates.codes.astype(np.int64) * len(cells.texts) + cells.codes
            found, codes = np.unique(pairs, return_inverse=True)
            both = zip(*divmod(found, len(cells.texts)), strict=True)
            cells = Label(
                [_dated(dates.texts[day], cells.texts[time]) for day, time in both], codes
            )
        elif len(cells.texts) > 5000:
            with suppress(pa.ArrowInvalid):
                return epoch_milliseconds(_floats(column.cast(pa.int64())))
            with suppress(pa.ArrowInvalid):
                return self._read_timestamps(column.cast(pa.timestamp("ns", "UTC")))
        return _each(cells, self._times.read)

    def _read_timestamps(self, column: pa.Array) -> NDArray[np.int64]:
        times, per = numbers(column, np.int64, 0), _PER_MILLISECOND[column.type.unit]
        times = times * 1000 if per < 1 else times // int(per) if per > 1 else times
        times = np.where((times > 0) & (times < 32503680000_000), times, 0)
        if column.type.tz:
            return times
        quarters, places = np.unique(times // 900_000, return_inverse=True)
        epoch = datetime(1970, 1, 1)  # noqa: DTZ001
        utc = [self._times.of(epoch + timedelta(seconds=900 * q)) for q in quarters.tolist()]
        shifts = np.array(utc, np.int64) * 1000 - quarters * 900_000
        return np.where(times > 0, times + shifts[places], 0)

    def _read_values(self, column: pa.Array) -> NDArray[np.float64]:
        column = _decoded(column)
        if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            return _floats(column)
        if self._numbers.plain:
            with suppress(pa.ArrowInvalid):
                values = _floats(column)
                self._numbers.read(column[:100].drop_null().to_pylist())
                return values
        return _each(label(column), self._numbers.read)


def _dated(date: str, time: str) -> str:
    return f"{date} {time}" if ":" in time else time


def _each(cells: Label, read: Callable[[Sequence[str]], NDArray[Any]]) -> NDArray[Any]:
    """Reads each distinct text once."""
    try:
        return read(cells.texts).take(cells.codes)
    except AmbiguousError as error:
        error.place = int((cells.codes == error.place).argmax())
        raise


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _floats(column: pa.Array) -> NDArray[np.float64]:
    if column.type != pa.float64():
        column = column.cast(pa.float64(), safe=False)
    return numbers(column, np.float64, np.nan)


def _unless(good: Callable[[str], object], cells: Label) -> NDArray[np.bool_]:
    bad = [not good(text) for text in cells.texts]
    if bad.count(True) == 1:
        return np.asarray(cells.codes == bad.index(True))
    return np.array(bad).take(cells.codes)


def _filled(cells: Label | None, rows: NDArray[np.bool_], text: str) -> Label:
    cells = cells or Label([""], np.zeros(len(rows), np.int32))
    return Label([*cells.texts, text], np.where(rows, len(cells.texts), cells.codes))
