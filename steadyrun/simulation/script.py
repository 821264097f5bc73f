"""Everything that happens in a simulated cluster. Samples follow from it; it is their truth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

from steadyrun.simulation.faults import Fault, Nuisance, NuisanceKind
from steadyrun.simulation.jobs import Run, Transfer

GPUS = 8
PORTS = 4
EXPORT = "nas:/training"


@dataclass
class Script:
    nodes: tuple[str, ...]
    start: float
    end: float
    step: float = 30
    seed: int = 0
    runs: list[Run] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    nuisances: list[Nuisance] = field(default_factory=list)

    @cached_property
    def index(self) -> dict[str, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @property
    def transfers(self) -> list[tuple[Run, Transfer]]:
        """Every save and load that was completed, in time order."""
        done = [(run, each) for run in self.runs for each in run.completed(self.end)]
        return sorted(done, key=lambda pair: pair[1].start)


def node_names(count: int) -> tuple[str, ...]:
    digits = max(3, len(str(count)))
    return tuple(f"gpu{number:0{digits}}" for number in range(1, count + 1))


def pci_address(gpu: int) -> str:
    return f"0000:{0x18 + 0x1A * gpu:02x}:00"


def arrivals(chance: Random, per_day: float, start: float, end: float) -> Iterator[float]:
    """The times of a Poisson process."""
    while (start := start + chance.expovariate(per_day / 86400)) < end:
        yield start


# How often a node meets each in a day, and for how many seconds at most.
_EVERYDAY = {
    NuisanceKind.APPLICATION_XID: (0.1, 0),
    NuisanceKind.POWER_CAP: (1.0, 2400),
    NuisanceKind.SCRAPE_GAP: (1.0, 90),
    NuisanceKind.EXPORTER_RESTART: (0.2, 100),
}


def add_everyday_noise(script: Script, chance: Random) -> None:
    nodes, span = script.nodes, (script.start, script.end)
    for kind, (per_day, longest) in _EVERYDAY.items():
        for at in arrivals(chance, per_day * len(nodes), *span):
            end = at + longest * chance.uniform(0.3, 1)
            if kind is NuisanceKind.APPLICATION_XID:
                end = math.inf  # the gauge keeps showing it
            node = chance.choice(nodes)
            script.nuisances.append(Nuisance(kind, (node,), at, end, chance.randrange(GPUS)))
    for at in arrivals(chance, 4, *span):
        crowded = tuple(chance.sample(nodes, math.ceil(len(nodes) / 4)))
        end = at + chance.uniform(300, 1500)
        script.nuisances.append(Nuisance(NuisanceKind.CONGESTION, crowded, at, end))
    for at in arrivals(chance, 1, *span):
        end = at + chance.uniform(60, 300)
        script.nuisances.append(Nuisance(NuisanceKind.MONITORING_OUTAGE, nodes, at, end))
