"""The `result` of a query, as long form."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from collector.files.cells import epoch_milliseconds
from collector.samples import Label, LongForm, long_form

Result = Sequence[Mapping[str, Any]]
"""Series, each with its `metric` and either one `value` or many `values`."""


def run_together(answer: bytes) -> bytes:
    """Makes one list of each series' points. A list for each point is 4 times slower to parse."""
    return answer.replace(b'"],[', b'",')


def points_of(series: Mapping[str, Any]) -> list[Any]:
    """Times and values in turn, whether or not they were run together."""
    return list(chain.from_iterable(series.get("values") or [series.get("value", ())]))


def long_form_of(
    result: Result, metric: str = "", kept: Collection[str] | None = None, step: float | None = None
) -> LongForm:
    """`metric` names the series if the query dropped their names. Only `kept` labels are read."""
    instant = bool(result) and "value" in result[0]
    points = [series["value"] for series in result] if instant else list(map(points_of, result))
    counts = np.fromiter(map(len, points), np.intp, len(points)) // 2
    flat = list(chain.from_iterable(points))
    times = epoch_milliseconds(np.array(flat[::2], float))
    values = np.fromiter(map(float, flat[1::2]), float)
    if not len(times) == len(values) == counts.sum():
        raise ValueError("a point without its time or value")
    places = np.repeat(np.arange(len(result)), counts)
    rows = long_form([series["metric"] for series in result], places, times, values, kept)
    names = {"__name__": Label([metric], np.zeros(len(times), np.int8))}
    return LongForm(times, values, {**names, **rows.labels}, step)
