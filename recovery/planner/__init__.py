"""Decides what should change in the cluster. Pure: no I/O, and the clock is an argument."""
