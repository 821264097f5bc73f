"""Keeps exclusions true to the cluster: marks seen or removed, hardware gone or replaced."""

from collector.events import Remedy
from detectors.findings import Urgency
from recovery.actions import Release
from recovery.history import Exclusion, NodeStage
from recovery.planner.draft import Draft, new_id
from recovery.snapshot import Node

_A_PERSON = "a person"


def follow_marks(draft: Draft) -> None:
    for exclusion in list(draft.excluded.values()):
        _follow(draft, exclusion, draft.snapshot.nodes.get(exclusion.node))
    for node in draft.snapshot.nodes.values():
        if node.mark and node.name not in draft.excluded:
            draft.add_exclusion(_adopted(node, draft.now))


def is_same_machine(exclusion: Exclusion, node: Node) -> bool:
    """GPUs decide, since they move between virtual machines; then the system; then the name."""
    for part in ("gpu:", "system:"):
        before, now = _parts(exclusion.hardware, part), _parts(node.hardware, part)
        if before and now:
            return bool(before & now)
    return exclusion.node == node.name


def has_new_gpu(exclusion: Exclusion, node: Node) -> bool:
    """One GPU in place of another. A lost GPU that is back is an addition, not a replacement."""
    before, now = _parts(exclusion.hardware, "gpu:"), _parts(node.hardware, "gpu:")
    return bool(before - now) and bool(now - before)


def past_exclusions(draft: Draft, node: Node) -> list[Exclusion]:
    """Those of this machine under any name, oldest first."""
    # Cloned machines can share one system UUID: a name that is still in use is another machine.
    past = [
        one
        for one in draft.exclusions.values()
        if (one.node == node.name or one.stage is NodeStage.GONE or _has_left(draft, one))
        and is_same_machine(one, node)
    ]
    return sorted(past, key=lambda one: one.excluded_at)


def _has_left(draft: Draft, exclusion: Exclusion) -> bool:
    return exclusion.node not in draft.snapshot.nodes


def _parts(hardware: frozenset[str], part: str) -> set[str]:
    return {one for one in hardware if one.startswith(part)}


def _follow(draft: Draft, exclusion: Exclusion, node: Node | None) -> None:
    if exclusion.stage is NodeStage.RELEASING:
        if not (node and node.mark):
            _end(draft, exclusion, NodeStage.RELEASED, exclusion.released_by, exclusion.stage_since)
    elif node is None or (not node.mark and node.joined_at != exclusion.joined_at):
        _end(draft, exclusion, NodeStage.GONE, "", draft.now)
    elif exclusion.stage is NodeStage.MARKING:
        if node.mark:
            draft.change_exclusion(exclusion, NodeStage.EXCLUDED)
    elif not node.mark:
        _end(draft, exclusion, NodeStage.RELEASED, _A_PERSON, draft.now)
        if not draft.paused:
            reason = "a person removed our mark, so its remedy label goes too"
            draft.actions.append(Release(node.name, reason, exclusion.incident, exclusion.id))


def _end(draft: Draft, exclusion: Exclusion, stage: NodeStage, by: str, at: float) -> None:
    draft.change_exclusion(exclusion, stage, released_at=at, released_by=by, waits_for="")


def _adopted(node: Node, now: float) -> Exclusion:
    """A mark that the store knows nothing of counts towards the caps, and is left to a person."""
    return Exclusion(
        id=new_id(node.name, now),
        node=node.name,
        excluded_at=now,
        stage=NodeStage.NEEDS_PERSON,
        stage_since=now,
        reason="it carries our mark, of which the store has no record",
        remedy=Remedy.INVESTIGATE,
        urgency=Urgency.NONE,
        by=_A_PERSON,
        hardware=node.hardware,
        boot_id=node.boot_id,
        joined_at=node.joined_at,
    )
