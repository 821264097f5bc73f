"""Putting our mark on a node and taking it off, without touching anyone else's."""

from recovery.actions import Exclude
from recovery.kubernetes import names
from recovery.kubernetes.api import Api, again_on_conflict
from recovery.kubernetes.nodes import NVSENTINEL_CORDON
from recovery.kubernetes.objects import NODES, Json, annotations, dig, labels

_LONGEST_REASON = 1000


@again_on_conflict
def mark(api: Api, action: Exclude, by_cordon: bool) -> Json | None:
    """The node afterwards; None if there is no such node."""
    path = NODES.path(name=action.node)
    node = api.find(path)
    if node is None:
        return None
    notes = {names.REASON: action.reason[:_LONGEST_REASON]}
    spec: Json = {"taints": _taints_of_others(node)}
    # A cordon has no owner. One that is already there stays theirs, and we taint instead.
    if by_cordon and (names.CORDON in annotations(node) or not dig(node, "spec", "unschedulable")):
        notes[names.CORDON] = action.mark
        spec["unschedulable"] = True
    else:
        spec["taints"].append({"key": names.TAINT, "value": action.mark, "effect": "NoSchedule"})
    metadata = {"labels": {names.REMEDY: action.remedy.value}, "annotations": notes}
    return api.patch(path, node, {"metadata": metadata, "spec": spec})


@again_on_conflict
def unmark(api: Api, name: str) -> Json | None:
    path = NODES.path(name=name)
    node = api.find(path)
    if node is None or not _has_traces(node):
        return node
    spec: Json = {"taints": _taints_of_others(node)}
    if names.CORDON in annotations(node) and NVSENTINEL_CORDON not in labels(node):
        spec["unschedulable"] = None
    notes = {names.REASON: None, names.CORDON: None}
    metadata = {"labels": {names.REMEDY: None}, "annotations": notes}
    return api.patch(path, node, {"metadata": metadata, "spec": spec})


def _has_traces(node: Json) -> bool:
    """Our mark, or what is left of it once a person has removed the taint or the cordon."""
    taints = (taint["key"] for taint in dig(node, "spec", "taints") or ())
    ours = {names.TAINT, names.REMEDY, names.REASON, names.CORDON}
    return not ours.isdisjoint([*taints, *labels(node), *annotations(node)])


def _taints_of_others(node: Json) -> list[Json]:
    # The list can only be replaced whole, which is why each patch names the version that it read.
    return [taint for taint in dig(node, "spec", "taints") or () if taint["key"] != names.TAINT]
