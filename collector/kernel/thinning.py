"""Makes an Xid storm cheap to read, by dropping the lines that would only add to a count."""

import re
from collections.abc import Iterable, Iterator

from collector.xids import RECOVERY_ACTION, TEXT_DECIDES

_WITH_TEXT = "|".join(str(code) for code in sorted(TEXT_DECIDES))
# The first group is the time, cut to ten seconds or to the minute. The others are the sender and
# the Xid. A change of recovery action can be taken back, so each one has to be read.
_REPEAT = re.compile(
    r"(?:[0-7],\d++,)?+"
    r"(\[ *+\d*(?=\d\.)|\d*(?=\d{7},)|(?:[\w.-]++: )?+(?:\[ *+\d*(?=\d\.)|[^:]*+:\d\d(?=:)))"
    r"[\d.,:]++((?:[^[N]++|N(?!VRM))*+)(?:\[[ \d.TC]++\] )*+"
    rf"NVRM: Xid \(([^)]*+\): (?!{RECOVERY_ACTION},)(?:(?:{_WITH_TEXT}),.*|\d++))"
)
_MOST_LINES_HELD = 4096

Counted = tuple[int, str, int]
"""A line's place, the line, and how many lines it stands for."""


def thinned(lines: Iterable[str]) -> Iterator[Counted]:
    """Of the same Xid in the same few seconds, the first line and the last. Order is kept."""
    period = None
    kept: list[Counted] = []
    repeats: dict[tuple[str, ...], Counted] = {}
    match = _REPEAT.match
    for place, line in enumerate(lines):
        repeat = match(line)
        if not repeat:
            kept.append((place, line, 1))
            if len(kept) >= _MOST_LINES_HELD:
                yield from _released(kept, repeats)
            continue
        key = repeat.groups()
        if last := repeats.get(key):
            repeats[key] = (place, line, last[2] + 1)
            continue
        if key[0] != period or len(kept) >= _MOST_LINES_HELD:
            yield from _released(kept, repeats)
            period = key[0]
        kept.append((place, line, 1))
        repeats[key] = (place, line, 0)
    yield from _released(kept, repeats)


def _released(kept: list[Counted], repeats: dict[tuple[str, ...], Counted]) -> list[Counted]:
    lines = sorted(kept + [last for last in repeats.values() if last[2]])
    kept.clear()
    repeats.clear()
    return lines
