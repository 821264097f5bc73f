"""Signs, turned into incidents that open, escalate and end."""
