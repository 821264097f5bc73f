"""How Slurm writes lists of hosts and counts of GPUs."""

import re
from itertools import product
from math import prod

_HOST = re.compile(r"(?:[^,\[\]\s]|\[[\d,-]+\])+")
_MOST_HOSTS = 1_000_000
# gpu:8, gpu:h100:8(S:0-1), gres:gpu:8, gres/gpu=8, gres/gpu:h100=8, and plain gpu for one.
_GPUS = re.compile(r"(?:gres[:/])?gpu(?::(?P<model>(?!\d+$)[^:=]+))?(?:[:=](?P<count>\d+))?")


def hosts(hostlist: str) -> tuple[str, ...]:
    """The names in `gpu[01-03,07],r[1-2]n[1-2]`. Raises ValueError for anything else."""
    patterns = _HOST.findall(hostlist)
    if ",".join(patterns) != hostlist:
        raise ValueError(f"{hostlist[:60]!r} is not a list of hosts")
    names: list[str] = []
    for pattern in patterns:
        parts = re.split(r"\[(.*?)\]", pattern)
        choices = [_numbers(part) if i % 2 else [part] for i, part in enumerate(parts)]
        if len(names) + prod(map(len, choices)) > _MOST_HOSTS:
            raise ValueError(f"{hostlist[:60]!r} names too many hosts")
        names += map("".join, product(*choices))
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        if not (first and (last or first).isdecimal()) or not (
            0 <= int(last or first) - int(first) < _MOST_HOSTS - len(numbers)
        ):
            raise ValueError(f"[{ranges[:60]}] is not a range of hosts")
        numbers += (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))
    return numbers


def gpus(resources: str) -> int:
    """The GPUs in a list of GRES or TRES. Accounting lists a total beside each model's count."""
    total, by_model = 0, 0
    for item in re.sub(r"\([^)]*\)", "", resources).replace("::", ":").split(","):
        if found := _GPUS.fullmatch(item):
            if found["model"]:
                by_model += int(found["count"] or 1)
            else:
                total += int(found["count"] or 1)
    return max(total, by_model)
