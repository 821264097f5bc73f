"""Whether a job fits on the healthy nodes."""

import math
from collections import Counter
from collections.abc import Collection

from recovery.planner.draft import Draft
from recovery.planner.progress import LIVE_RANKS
from recovery.snapshot import Job, Node


def count_spares(draft: Draft) -> int:
    nodes = draft.snapshot.nodes.values()
    return sum(_is_usable(draft, node) and node.gpus > 0 and not node.gpus_in_use for node in nodes)


def nodes_lacking(draft: Draft, job: Job, avoid: Collection[str] = ()) -> int:
    """How many more nodes it would need once its own ranks have left. Counts GPUs alone."""
    if not job.gpus_per_rank:
        return 0
    own = Counter(rank.node for rank in job.ranks if rank.state in LIVE_RANKS)
    eligible = [
        node
        for node in draft.snapshot.nodes.values()
        if job.eligible_nodes is None or node.name in job.eligible_nodes
    ]
    places = sum(
        min(node.gpus, node.gpus - node.gpus_in_use + own[node.name] * job.gpus_per_rank)
        // job.gpus_per_rank
        for node in eligible
        if _is_usable(draft, node) and node.name not in avoid and node.gpus >= node.gpus_in_use
    )
    per_node = max((node.gpus // job.gpus_per_rank for node in eligible), default=1) or 1
    return max(0, math.ceil((job.size - places) / per_node))


def _is_usable(draft: Draft, node: Node) -> bool:
    is_out = node.name in draft.excluded or node.name in draft.faults or node.closed_by_others
    return node.ready and not is_out
