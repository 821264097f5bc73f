"""Sizes, rates and latencies as people read them. Units are decimal, as link speeds are."""

from collector.clock import say_duration


def say_bytes(size: float) -> str:
    """`446 GB` or `3.36 TB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def say_rate(bytes_per_second: float) -> str:
    return f"{say_bytes(bytes_per_second)}/s"


def say_latency(seconds: float) -> str:
    """`0.12 ms`, `140 ms` or `1.56 s`."""
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def say_seconds(seconds: float) -> str:
    """`2 min 30 s`: whole minutes are too coarse for a checkpoint."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if 2 <= minutes < 20 and rest else say_duration(seconds)


def say_share(share: float) -> str:
    """`2.6%` or `96%`."""
    return f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"
