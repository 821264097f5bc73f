"""Small logs for the tests of the kernel-log reader."""

import io
from datetime import UTC

from collector.clock import parse_time
from collector.kernel.log import read_kernel_log

SAVED_AT = parse_time("2025-06-01T12:00:00Z")


def xid(code=79, gpu="3b", text="pid=41, name=python3, Ch 00000008"):
    return f"NVRM: Xid (PCI:0000:{gpu}:00): {code}, {text}"


def read(*lines, zone=UTC, saved_at=SAVED_AT):
    content = lines[0] if isinstance(lines[0], bytes) else "\n".join(lines).encode()
    return read_kernel_log(
        io.BytesIO(content), name="kern.log", node="given", zone=zone, modified_at=saved_at
    )


def dmesg(*messages, start=9000, apart=0.001):
    """The events in messages that came one after another, long after boot."""
    return read(*(f"[{start + n * apart:12.6f}] {text}" for n, text in enumerate(messages))).events
