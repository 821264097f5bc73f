"""Errors that a GPU corrects, and the flags of its row remapper."""

from collections.abc import Iterator

import numpy as np

from collector.clock import say_duration
from collector.events import Remedy
from detectors.arrays import NAN, Numbers, known, only
from detectors.findings import Kind, Urgency
from detectors.limits import Limits
from detectors.needs import NVLINK_ERRORS
from detectors.seen import Seen
from detectors.signs import At, Claim, device_name

SMOOTHING = 45
"""DCGM refreshes its counters every 30 s, so a faster scrape sees them rise in jumps."""


def per_minute(seen: Seen, signal: str, limit: float) -> Numbers | None:
    """A counter's smoothed rate, or None if no sample comes near the limit."""
    rate = seen[signal]
    if seen.telemetry.series[signal].signal.kind == "count":
        rate = np.diff(rate, axis=0, prepend=NAN) / np.diff(seen.times, prepend=NAN)[:, None, None]
    recent = seen.times >= seen.times[seen.first_new] - SMOOTHING
    if not (rate[recent.argmax() :] >= limit / 60).any():
        return None
    return only(60 * seen.mean(rate, SMOOTHING), known(rate))


def rising_errors(seen: Seen, limits: Limits) -> Iterator[Claim]:
    """A steady stream of corrected errors: the link or the memory is wearing out."""
    rules = [
        (Kind.ECC, "ecc_corrected", limits.corrected_ecc_per_minute),
        (Kind.PCIE, "pcie_replays", limits.pcie_replays_per_minute),
        *((Kind.NVLINK, signal, limits.nvlink_errors_per_minute) for signal in NVLINK_ERRORS),
    ]
    for kind, signal, limit in rules:
        if seen.has(signal) and (rate := per_minute(seen, signal, limit)) is not None:
            yield _rising(seen, kind, signal, rate, limit, seen.span(limits.errors_for))


def _rising(seen: Seen, kind: Kind, signal: str, rate: Numbers, limit: float, span: float) -> Claim:
    def evidence(at: At) -> str:
        return (
            f"{device_name(seen, signal, at)} has had {rate[at]:,.0f} {signal} a minute for "
            f"{say_duration(span)}; the limit is {limit:g}"
        )

    shows = rate >= limit
    return Claim(kind, seen.sustained(shows, known(rate), span), shows, span, evidence, (signal,))


def remap_flags(seen: Seen) -> Iterator[Claim]:
    """Unlike the Xid gauge these show the present state, so they count from the first sample."""
    for signal, words, remedy, urgency in (
        ("remap_failed", "could not remap a bad memory row", Remedy.RETURN_PART, Urgency.NOW),
        ("remap_pending", "has a row remap that waits for a reset", Remedy.RESET_GPU, Urgency.NONE),
    ):
        if seen.has(signal) and (seen[signal][seen.new] == 1).any():
            yield _flag(seen, signal, words, remedy, urgency)


def _flag(seen: Seen, signal: str, words: str, remedy: Remedy, urgency: Urgency) -> Claim:
    shows = seen[signal] == 1
    return Claim(
        Kind.ROW_REMAP,
        shows,
        shows,
        0,
        lambda at: f"{device_name(seen, signal, at)} {words}",
        (signal, "remapped_rows_uncorrectable"),
        remedy,
        urgency,
        own=shows if urgency is Urgency.NOW else None,
    )
