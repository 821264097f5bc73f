"""The node agent's settings."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from collector.section import Section


class AgentSettings(Section):
    node: str | None = None
    """This node's name, as the scheduler knows it. Default: the host name, up to its first dot."""
    log: Path = Path("/dev/kmsg")
    """The kernel log to follow: the device, or a file that grows."""
    proc: Path = Path("/proc")
    """Where the host's /proc is mounted."""
    sys: Path = Path("/sys")
    """Where the host's /sys is mounted."""
    state: Path = Path("/var/lib/steadyrun-agent/state.json")
    """Where the agent keeps its place in the log, and its counters, across its own restarts."""
    address: str = "0.0.0.0"
    """The address that serves /metrics."""
    port: Annotated[int, Field(ge=1, le=65535)] = 9747
    """The port that serves /metrics."""
    accept_injected: bool = False
    """Also report lines that a program wrote to the log. For drills: root can then fake a fault."""
