"""Whether nodes that show the same thing at once share a cause, and what they share."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from detectors.context import NodeContext
from detectors.limits import Limits

WHOLE_FLEET = "fleet"
JOB_PREFIX = "job "
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Surroundings:
    """The cluster around a sign."""

    context: Mapping[str, NodeContext]
    jobs_at: Callable[[float], Mapping[str, str]]
    """Each node that is known at a time, with its job or an empty name."""

    def traits(self, node: str, jobs: Mapping[str, str]) -> list[str]:
        labels = self.context[node].topology if node in self.context else {}
        traits = [f"{name}={value}" for name, value in labels.items()]
        return [*traits, JOB_PREFIX + jobs[node]] if jobs.get(node) else traits

    def shares(self, node: str, trait: str, time: float) -> bool:
        return trait == WHOLE_FLEET or trait in self.traits(node, self.jobs_at(time))

    def shared_by(
        self, node: str, crowd: Collection[str], time: float, limits: Limits
    ) -> tuple[str, list[str]] | None:
        """What `node` shares with enough of the crowd, and with whom."""
        if len(crowd) < limits.many_nodes:
            return None
        jobs = self.jobs_at(time)
        fleet = self.context or jobs
        sizes = Counter(trait for each in fleet for trait in self.traits(each, jobs))
        affected = {
            trait: [each for each in crowd if trait in self.traits(each, jobs)]
            for trait in sorted(self.traits(node, jobs), key=lambda trait: (sizes[trait], trait))
        }
        is_large = len(crowd) >= limits.many_share * len(fleet)
        for trait, nodes in affected.items():
            fills_it = len(nodes) >= max(limits.many_nodes, sizes[trait] / 2)
            if len(nodes) >= _NEARLY_ALL * len(crowd) if is_large else fills_it:
                return trait, nodes
        return (WHOLE_FLEET, list(crowd)) if is_large else None
