"""What the user says for files that do not say it themselves."""

from dataclasses import dataclass, field
from datetime import tzinfo

from collector.signals import TelemetrySettings


@dataclass(frozen=True)
class Defaults:
    settings: TelemetrySettings = field(default_factory=TelemetrySettings)
    node: str | None = None
    zone: tzinfo | None = None
