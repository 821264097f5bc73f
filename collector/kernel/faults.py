"""The kernel's messages that are events, other than Xids: a table of what each one means."""

import re
from dataclasses import dataclass

from collector.events import EventKind, Meaning, Remedy, Severity

PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}"


@dataclass(frozen=True)
class Fault:
    kind: EventKind
    topic: str
    meaning: Meaning
    pattern: re.Pattern[str] | None
    """The first group that matched names the device. None: it takes more than one line."""
    takes_back: str = ""
    """The topic that a recovery ends. Without that event before it, a recovery is no event."""


def _fault(name: str, severity: str, remedy: str, words: str, *patterns: str) -> Fault:
    """`name` is `KIND`, `KIND TOPIC`, or for a recovery `KIND TOPIC ends TOPIC`."""
    kind, _, topic = name.partition(" ")
    topic, _, takes_back = topic.partition(" ends ")
    meaning = Meaning(words, Severity(severity), Remedy(remedy))
    pattern = re.compile("|".join(patterns)) if patterns else None
    return Fault(EventKind(kind), topic, meaning, pattern, takes_back)


_MLX = rf"mlx[45]_\w+:? {PCI}\.\d:? "
_NOT_ZERO = r"(?<![\w.])[1-9]\d* (?:new )?"
_AER = rf"error (?:message )?received(?:(?::| from) ({PCI}))?"

# The first row that matches wins. A kill is first, since it quotes names that users choose.
FAULTS = (
    _fault(
        "oom", "application", "none", "process killed for lack of memory",
        r"[Oo]ut of memory(?: \(\w+\))?: Kill(?:ed)? process \d",
        r" invoked oom-killer: ",
        r"oom-kill:constraint=",
        r"^Killed process \d+ .{0,40}total-vm:",
    ),
    _fault(
        "gpu_lost", "fatal", "reboot", "GPU fell off the bus",
        r"NVRM: GPU .{0,40}has fallen off the bus",
        r"NVRM: fallen off the bus and is not responding",
    ),
    _fault(
        "gpu_lost init_failed", "suspect", "reboot", "the driver could not start a GPU",
        r"NVRM: (?:GPU \S+ )?RmInitAdapter failed!",
    ),
    _fault(
        "nic link_down", "suspect", "check-cabling", "link went down",
        rf"{_MLX}([\w.@-]+): (?:Port: \d+ )?Link (?i:down)\b",
        r"mlx[45]_\w+:? ([\w.@-]+): Link (?i:down)\b",
    ),
    _fault("nic down_at_boot", "info", "none", "link not up yet while the node boots"),
    _fault(
        "nic link_up ends link_down", "recovered", "none", "link came back",
        rf"{_MLX}([\w.@-]+): (?:Port: \d+ )?Link (?i:up|active)\b",
        r"mlx[45]_\w+:? ([\w.@-]+): Link (?i:up)\b",
    ),
    _fault(
        "nic firmware", "fatal", "reboot", "network adapter's firmware failed",
        r"device's health compromised",
        r"poll_health:.{0,30}Fatal error \d+ detected",
    ),
    _fault(
        "nic overheated", "suspect", "check-cooling", "network adapter or transceiver is too hot",
        r"Port module event ?\[error\].{0,40}High Temperature",
        r"mlx5.{0,80}High temperature on sensors",
    ),
    _fault(
        "nic module", "suspect", "check-cabling", "cable or transceiver error",
        r"Port module event ?\[error\]",
    ),
    _fault(
        "nic timeout", "suspect", "investigate", "network adapter stopped answering",
        rf"{_MLX}([\w.@-]+): TX timeout detected",
        r"NETDEV WATCHDOG: ([\w.@-]+) \(mlx[45]_\w+\): transmit queue \d+ timed out",
        r"mlx5.{0,120}timeout\. Will cause a leak of a command resource",
    ),
    _fault(
        "nfs not_responding", "info", "check-storage", "NFS server is not responding",
        r"\b(?:nfs4?|NFS): server (\S+) not responding",
    ),
    _fault(
        "nfs ok ends not_responding", "recovered", "none", "NFS server answers again",
        r"\b(?:nfs4?|NFS): server (\S+) OK\b",
    ),
    _fault(
        "pcie uncorrected", "fatal", "reboot", "uncorrected PCIe error",
        rf"AER: (?:Multiple )?Uncorrect(?:ed|able) \([\w-]+\) {_AER}",
        r"PCIe Bus Error: (?:severity=)?Uncorrect",
        r"AER: [Dd]evice recovery failed",
        r"AER: can't recover",
        r"DPC: .{0,60}(?:unmasked uncorrectable error detected|ERR_(?:NON)?FATAL)",
    ),
    _fault(
        "pcie corrected", "info", "none", "corrected PCIe error",
        rf"AER: (?:Multiple )?Correct(?:ed|able) {_AER}",
        r"PCIe Bus Error: (?:severity=)?Correct",
    ),
    _fault(
        "amdgpu uncorrectable", "fatal", "reset-gpu", "uncorrectable error in an AMD GPU",
        r"(?:amdgpu|\[drm).{0,60}uncorrectable hardware error ?\(",
        r"amdgpu.{0,60}Uncorrectable error detected in ",
        rf"amdgpu.{{0,80}}{_NOT_ZERO}uncorrectable hardware errors? detected",
        r"amdgpu.{0,60}[Pp]oison is consumed",
    ),
    _fault(
        "amdgpu lost", "fatal", "reboot", "AMD GPU is lost, or could not be reset",
        r"amdgpu.{0,60}(?:device lost from bus|GPU reset\(\d+\) failed|ASIC reset failed)",
    ),
    _fault(
        "amdgpu ring_timeout", "suspect", "restart-job", "AMD GPU's ring timed out",
        r"amdgpu.{0,80}\bring \S+ timeout",
    ),
    _fault(
        "amdgpu reset", "suspect", "restart-job", "AMD GPU was reset",
        r"amdgpu.{0,60}GPU reset(?: begin|(?:\(\d+\))? succeeded)",
    ),
    _fault(
        "amdgpu corrected", "info", "none", "corrected error in an AMD GPU",
        rf"amdgpu.{{0,80}}{_NOT_ZERO}correctable hardware errors? detected",
    ),
    _fault(
        "amdgpu machine_check", "info", "none", "AMD GPU logged a hardware error",
        r"\[Hardware Error\]: Accelerator Check Architecture events logged",
    ),
    _fault(
        "memory uncorrected", "fatal", "return-part", "uncorrected error in host memory or a CPU",
        r"EDAC (?:\w+ )?MC\d+: (?:[1-9]\d* )?UE (?:.{0,80}?\bon ([^\s(]+)|page |row |- )",
        # Bit 61 of a bank's status, in its first hex digit, means uncorrected.
        r"Machine Check(?: Exception| Event)?: +\w+ Bank \d+: [abef][0-9a-f]{15}\b",
        r"\[Hardware Error\]: (?:Uncorrected|System Fatal error|Machine check: )",
        r"Uncorrected hardware memory error",
        # Retiring a page after corrected errors can fail under the same heading.
        r"Memory failure: 0x[0-9a-f]+: (?!unhandlable page)",
        r"MCE(?: 0x[0-9a-f]+)?: Killing .{0,40} due to hardware memory corruption",
        r"Kernel panic - not syncing: Fatal (?:local )?(?i:machine check)",
    ),
    _fault(
        "memory deferred", "suspect", "investigate", "bad host memory that nothing has read yet",
        r"\[Hardware Error\]: Deferred error",
    ),
    _fault(
        "memory corrected", "info", "none", "corrected error in host memory or a CPU",
        r"EDAC (?:\w+ )?MC\d+: (?:\d+ )?CE\b(?:.{0,80}?\bon ([^\s(]+))?",
        r"Machine Check(?: Exception| Event)?: +\w+ Bank \d+: [89cd][0-9a-f]{15}\b",
        r"\[Hardware Error\]: Corrected error",
    ),
    _fault(
        "memory machine_check", "info", "none", "machine check logged",
        r"Machine check events logged",
    ),
)  # fmt: skip

SPEAKERS = (
    r"NVRM: |nvidia-nvswitch\d*: |SXid \(|amdgpu[ :]|\[drm[]:]|AER: |DPC: "
    r"|(?:infiniband )?mlx[45]_|Port module event|NETDEV WATCHDOG: |(?:nfs4?|NFS): server "
    r"|(?:Memory cgroup o|O)ut of memory|oom-kill:|Killed process \d"
    r"|EDAC |(?:mce|MCE|MCE 0x[0-9a-f]+|core|Memory failure): "
    r"|(?:\{\d+\})?\[Hardware Error\]|Machine check events|Uncorrected hardware|Kernel panic - "
    rf"|[\w-]{{1,32}}+ {PCI}\.[0-7][ :]"
)
"""How these messages start. Others quote file names, in which any user could spell out a fault."""

BY_TOPIC = {(fault.kind, fault.topic): fault for fault in FAULTS}
