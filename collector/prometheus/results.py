"""The `result` of a query, as long form."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from collector.files.cells import epoch_milliseconds
from collector.samples import Label, LongForm, long_form

Result = Sequence[Mapping[str, Any]]
"""Series, each with its `metric` and either one `value` or many `values`."""


def long_form_of(result: Result, metric: str = "", step: float | None = None) -> LongForm:
    """`metric` names the series if the query dropped their names."""
    if result and "value" in result[0]:
        points, places = [series["value"] for series in result], np.arange(len(result))
    else:
        each = [series.get("values", ()) for series in result]
        points = list(chain.from_iterable(each))
        places = np.repeat(np.arange(len(result)), np.array(list(map(len, each)), np.intp))
    times = np.fromiter(map(itemgetter(0), points), float, len(points))
    values = np.fromiter(map(float, map(itemgetter(1), points)), float, len(points))
    labels = [series["metric"] for series in result]
    rows = long_form(labels, places, epoch_milliseconds(times), values)
    names = {"__name__": Label([metric], np.zeros(len(points), np.int8))}
    return LongForm(rows.times, rows.values, {**names, **rows.labels}, step)
