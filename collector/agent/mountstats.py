"""The NFS client's counters, from /proc/PID/mountstats."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

_DEVICE = re.compile(r"device (\S+) mounted on (\S+) with fstype nfs4? ")
_MOUNT = re.compile(r"^\d+ \d+ (\d+:\d+) \S+ (\S+) .* - nfs4? \S+ (\S+)", re.MULTILINE)
_OCTAL = re.compile(r"\\([0-7]{3})")

BYTES = ("read", "write", "direct_read", "direct_write", "total_read", "total_write")
OPERATION = (
    "requests", "transmissions", "major_timeouts", "sent_bytes", "received_bytes",
    "queue_time_seconds", "response_time_seconds", "request_time_seconds",
)  # fmt: skip
_QUEUES = ("sends", "receives", "bad_transaction_ids", None, "backlog_queue")
_SLOTS = ("maximum_rpc_slots", "sending_queue", "pending_queue")
_CONNECTION = (None, None, "connect", None, None)
# RDMA's line goes on with counters of its own where the others have their slots.
_TRANSPORT = {
    "tcp": _CONNECTION + _QUEUES + _SLOTS,
    "udp": (None, None, *_QUEUES, *_SLOTS),
    "rdma": _CONNECTION + _QUEUES,
}


@dataclass
class Mount:
    export: str
    mountpoint: str
    address: str = ""
    protocol: str = ""
    options: dict[str, str] = field(default_factory=dict)
    bytes: dict[str, int] = field(default_factory=dict)
    connections: int = 0
    transport: Counter[str] = field(default_factory=Counter)
    """Summed over the connections, except for the slots: the most that any one has used."""
    operations: dict[str, dict[str, float]] = field(default_factory=dict)


def read_mounts(mountstats: str, mountinfo: str = "") -> list[Mount]:
    """Each NFS file system once, however often it is mounted, since all its mounts count alike."""
    known = {_unescaped(path): rest for *rest, path in _mountinfo(mountinfo)}
    mounts, seen = [], set[object]()
    for mount in _mounts(mountstats):
        superblock, address = known.get(mount.mountpoint, ("", ""))
        mount.address = address or mount.options.get("mountaddr", "")
        names = {(mount.export, mount.protocol, mount.address), superblock} - {""}
        if not names & seen:
            mounts.append(mount)
        seen |= names
    return mounts


def _mountinfo(text: str) -> Iterator[tuple[str, str, str]]:
    for superblock, path, options in _MOUNT.findall(text):
        yield superblock, _options(options).get("addr", ""), path


def _mounts(text: str) -> list[Mount]:
    mounts: list[Mount] = []
    mount = None
    for line in text.split("\n"):
        if line.startswith(("device ", "no device ")):
            device = _DEVICE.match(line)
            mount = Mount(_unescaped(device[1]), _unescaped(device[2])) if device else None
            mounts += [mount] if mount else []
        elif mount:
            name, _, rest = line.strip().partition(":")
            _take(mount, name, rest)
    return mounts


def _take(mount: Mount, name: str, rest: str) -> None:
    numbers = [int(word) for word in rest.split() if re.fullmatch(r"[0-9]{1,20}", word)]
    if name == "opts":
        mount.options = _options(rest)
    elif name == "bytes":
        mount.bytes = dict(zip(BYTES, numbers, strict=False))
    elif name == "xprt" and numbers:
        mount.protocol = rest.split()[0]
        mount.connections += 1
        for counter, value in zip(_TRANSPORT.get(mount.protocol, ()), numbers, strict=False):
            if counter == "maximum_rpc_slots":
                mount.transport[counter] = max(mount.transport[counter], value)
            elif counter:
                mount.transport[counter] += value
    elif name.isupper() and len(numbers) >= len(OPERATION):
        mount.operations[name] = {
            counter: value / 1000 if counter.endswith("seconds") else value
            for counter, value in zip(OPERATION, numbers, strict=False)
            if value < 2**63  # a clock step can wrap a sum of times below zero
        }


def _options(text: str) -> dict[str, str]:
    pairs = (option.strip().partition("=") for option in text.split(","))
    return {name: value for name, _, value in pairs}


def _unescaped(path: str) -> str:
    return _OCTAL.sub(lambda escape: chr(int(escape[1], 8)), path)
