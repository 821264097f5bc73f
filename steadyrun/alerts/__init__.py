"""Telling people: what to say, to whom, and its delivery through the outbox."""
