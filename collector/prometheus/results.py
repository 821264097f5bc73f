"""The `result` of a query, as long form."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from collector.files.cells import epoch_milliseconds
from collector.samples import LongForm, long_form

Result = Sequence[Mapping[str, Any]]
"""Series, each with its `metric` and either one `value` or many `values`."""


def long_form_of(result: Result) -> LongForm:
    if result and "value" in result[0]:
        points, places = [series["value"] for series in result], np.arange(len(result))
    else:
        each = [series.get("values", ()) for series in result]
        points = list(chain.from_iterable(each))
        places = np.repeat(np.arange(len(result)), np.array(list(map(len, each)), np.intp))
    times = np.fromiter(map(itemgetter(0), points), float, len(points))
    values = np.fromiter(map(float, map(itemgetter(1), points)), float, len(points))
    labels = [series["metric"] for series in result]
    return long_form(labels, places, epoch_milliseconds(times), values)
