"""Makes an Xid storm cheap to read, by dropping the lines that would only add to a count."""

import re
from collections.abc import Iterable, Iterator

from collector.kernel.messages import LONGEST_MESSAGE
from collector.xids import RECOVERY_ACTION, TEXT_DECIDES

_WITH_TEXT = "|".join(str(code) for code in sorted(TEXT_DECIDES))
_HUNDREDS = r"\[ *+\d*(?=\d\d\.)"
_REPEAT = re.compile(
    r"(?:[0-7],\d++,)?+"
    # The period, which must be shorter than a storm's gap: 50 s of uptime, or a minute of the day.
    rf"({_HUNDREDS}|\d*(?=\d{{8}},)|(?:[\w.-]++: )?+(?:{_HUNDREDS}|[^:]*+:\d\d(?=:)))((?=[0-4]))?+"
    # The sender, between the rest of the time and any second time.
    r"[\d.,:]++((?:[^[N]++|N(?!VRM))*+)(?:\[[ \d.TC]++\] )*+"
    # The GPU and the code. A change of recovery action can be taken back, so each one is read.
    rf"NVRM: Xid \(([^)]*+\): (?!{RECOVERY_ACTION},)(?:(?:{_WITH_TEXT}),.*|\d++))"
)
_MOST_LINES_HELD = 4096

Counted = tuple[int, str, int]
"""A line's place, the line, and how many lines it stands for."""


def thinned(lines: Iterable[str]) -> Iterator[Counted]:
    """Of the same Xid in the same period, the first line and the last. Order is kept."""
    period = None
    kept: list[Counted] = []
    repeats: dict[tuple[str, ...], Counted] = {}
    match = _REPEAT.match
    for place, line in enumerate(lines):
        repeat = match(line)
        if not repeat:
            kept.append((place, line[:LONGEST_MESSAGE], 1))
            if len(kept) >= _MOST_LINES_HELD:
                yield from _released(kept, repeats)
            continue
        key = repeat.groups()
        if last := repeats.get(key):
            repeats[key] = (place, line, last[2] + 1)
            continue
        if key[:2] != period or len(kept) >= _MOST_LINES_HELD:
            yield from _released(kept, repeats)
            period = key[:2]
        kept.append((place, line, 1))
        repeats[key] = (place, line, 0)
    yield from _released(kept, repeats)


def _released(kept: list[Counted], repeats: dict[tuple[str, ...], Counted]) -> list[Counted]:
    lines = sorted(kept + [last for last in repeats.values() if last[2]])
    kept.clear()
    repeats.clear()
    return lines
