"""`steadyrun diagnose` on generated logs: its speed beside a plain pass over the lines, and
whether its memory follows the log's length."""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import STEADYRUN, Figure, Usage, measure, report

_PLAIN_PASS = """
import re, sys
pattern = re.compile("error|timeout|out of memory", re.I)
print(sum(1 for line in open(sys.argv[1]) if pattern.search(line)))
"""


def _write(path: Path, steps: int) -> None:
    """Training, then one failure, then the timeouts of a rank for every 50 steps."""
    noise = random.Random(0)
    with path.open("w") as log:
        for step in range(steps):
            log.write(
                f" [2026-03-01 08:{step // 60 % 60:02}:{step % 60:02}] iteration {step:8}/{steps}"
                f" | elapsed time per iteration (ms): {noise.uniform(4000, 4200):.1f}"
                f" | lm loss: {noise.uniform(1, 3):.6E} | grad norm: {noise.random():.3f}"
                " | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
            )
        log.write("[rank6]: torch.OutOfMemoryError: CUDA out of memory.\n")
        for rank in range(steps // 50):
            log.write(
                f"[rank{rank}]:[E301 10:10:00.{rank:06} ProcessGroupNCCL.cpp:616] [Rank {rank}] "
                "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=48211) ran for "
                f"{600_000 + rank % 90} milliseconds before timing out.\n"
            )


def _diagnose(path: Path) -> Usage:
    used = measure(STEADYRUN, "diagnose", "--json", path)
    if json.loads(used.stdout)["rank"] != 6:
        raise SystemExit(f"wrong diagnosis: {used.stdout}")
    return used


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.log"), Path(folder, "long.log")
        _write(short, 100_000)
        _write(long, 1_000_000)
        small, large = _diagnose(short), _diagnose(long)
        plain = measure(sys.executable, "-c", _PLAIN_PASS, long)
        megabytes = long.stat().st_size / 1e6
    report(
        Figure(f"diagnose, {megabytes:.0f} MB of log", megabytes / large.cpu_seconds, "MB/s"),
        Figure("its CPU time, to one regex a line", large.cpu_seconds / plain.cpu_seconds, "x", 1),
        Figure("its memory, to a tenth of the log", large.peak_mb / small.peak_mb, "x", 1.2),
    )


if __name__ == "__main__":
    main()
