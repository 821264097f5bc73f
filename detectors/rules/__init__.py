"""The detectors: each turns samples or events into signs of one kind of fault."""
