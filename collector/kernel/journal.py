"""Kernel messages as JSON: `journalctl -o json` and its relatives, and `dmesg --json`."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from collector.kernel.prefixes import KERNEL_PRIORITIES, Entry

_LOOKS_LIKE = re.compile(
    r'\A[^{\n]{0,260}\s*\{\s*"'
    r'(?:dmesg" *:|.{0,4000}?(?:__REALTIME_TIMESTAMP|_TRANSPORT|MESSAGE)" *:)',
    re.DOTALL,
)
_MOST_LINES_IN_A_RECORD = 20_000
_LAST_MICROSECOND = 2**54


def is_json_log(head: str) -> bool:
    return bool(_LOOKS_LIKE.match(head))


def json_entries(lines: Iterable[str]) -> Iterator[Entry]:
    """An entry for each record, whether it takes one line or many."""
    record: list[str] | None = None
    for line in lines:
        bare = line.strip(" \t\x1e")
        if '{"' in bare and record is None:
            yield json_entry(bare[bare.index('{"') :])
            continue
        if bare in ("}", "},", "},{") and record:
            yield json_entry("{" + "".join(record) + "}")
            record = None
        if bare in ("{", "},{"):
            record = []
        elif record is not None and len(record) < _MOST_LINES_IN_A_RECORD:
            record.append(bare)
    if record:
        yield Entry("", from_kernel=False, damaged=True)


def json_entry(text: str) -> Entry:
    try:
        fields = json.loads(text)
        return _from_dmesg(fields) if "msg" in fields else _from_journal(fields)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return Entry("", from_kernel=False, damaged=True)


def _from_dmesg(fields: dict[str, Any]) -> Entry:
    priority = fields.get("pri", 0)
    from_kernel = fields.get("fac", "kern") == "kern"
    if isinstance(priority, int):
        from_kernel &= priority in KERNEL_PRIORITIES
    uptime = _seconds(float(fields["time"]) * 1e6) if "time" in fields else None
    return Entry(_text(fields["msg"]), uptime=uptime, from_kernel=from_kernel)


def _from_journal(fields: dict[str, Any]) -> Entry:
    sender = fields.get("_TRANSPORT") or fields.get("SYSLOG_IDENTIFIER") or "kernel"
    return Entry(
        _text(fields["MESSAGE"]),
        host=_text(fields.get("_HOSTNAME")),
        wall=_seconds(fields.get("__REALTIME_TIMESTAMP")),
        uptime=_seconds(fields.get("__MONOTONIC_TIMESTAMP")),
        from_kernel=sender == "kernel" and str(fields.get("SYSLOG_FACILITY", 0)) == "0",
    )


def _seconds(microseconds: Any) -> float | None:
    if microseconds is None:
        return None
    if not 0 <= int(microseconds) < _LAST_MICROSECOND:
        raise ValueError(microseconds)
    return int(microseconds) / 1e6


def _text(value: Any) -> str:
    """The journal gives text that is not UTF-8 as bytes, and a field set twice as a list."""
    if isinstance(value, list) and value and not isinstance(value[0], int):
        value = value[0]
    if isinstance(value, list):
        return bytes(value).decode(errors="replace")
    return str(value or "").encode(errors="replace").decode()
