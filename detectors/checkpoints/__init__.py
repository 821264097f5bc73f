"""Finding each save and load in telemetry, and saying what held it back."""
