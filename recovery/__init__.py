"""Incidents and a snapshot of the cluster, turned into a plan; adapters that apply it."""
