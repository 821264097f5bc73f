"""The outside world, turned into Telemetry and Events."""
