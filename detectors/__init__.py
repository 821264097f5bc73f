"""Telemetry, events and job logs, turned into judgements. No I/O."""
