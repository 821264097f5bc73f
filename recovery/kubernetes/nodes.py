"""What we keep of a Node, and what it means."""

import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from detectors.context import Condition
from recovery.kubernetes import names
from recovery.kubernetes.objects import (
    Json,
    annotations,
    conditions,
    created_at,
    dig,
    labels,
    seconds,
)
from recovery.kubernetes.placement import Taint
from recovery.kubernetes.pods import count_gpus
from recovery.kubernetes.settings import KubernetesSettings
from recovery.snapshot import Node

NVSENTINEL_CORDON = "k8saas.nvidia.com/cordon-by"
_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
_NOT_UPGRADING = ("", "upgrade-done", "upgrade-required")
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_BEING_REMOVED = {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}
_JOINING_FOR = 1800

# What node-problem-detector and NVSentinel report.
_FATAL = re.compile(
    "KernelDeadlock|ReadonlyFilesystem|XfsShutdown|CperHardwareErrorFatal"
    "|Gpu(Mem|Nvlink|Pcie)Watch|SysLogs(XIDError|SXIDError|GPUFallenOff)"
)
_SUSPECT = re.compile(r"KubeletUnhealthy|ContainerRuntimeUnhealthy|Frequent\w+Restart|Gpu\w+Watch")
# Boards whose maker set no UUID of their own.
_PLACEHOLDER_UUID = re.compile("[0-]*|[f-]+|03000200-0400-0500-0006-000700080009")


@dataclass(frozen=True, slots=True)
class NodeRecord:
    node: Node
    """All that the Node alone can tell."""
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """Those of others that keep pods off."""
    has_had_gpus: bool
    has_served: bool

    @property
    def joining(self) -> bool:
        return not self.has_served and time.time() - self.node.joined_at < _JOINING_FOR


def mark_of(raw: Json) -> str:
    for taint in dig(raw, "spec", "taints") or ():
        if taint["key"] == names.TAINT:
            return str(taint.get("value") or "by-hand")
    return annotations(raw).get(names.CORDON, "") if dig(raw, "spec", "unschedulable") else ""


def read_node(raw: Json, last: NodeRecord | None, settings: KubernetesSettings) -> NodeRecord:
    # Thousands of nodes repeat the same hundred labels.
    own = {sys.intern(key): sys.intern(value) for key, value in labels(raw).items()}
    taints = [
        Taint(one["key"], one.get("value", ""), one["effect"])
        for one in dig(raw, "spec", "taints") or ()
    ]
    gpus = count_gpus(dig(raw, "status", "allocatable"), settings.gpu_resources)
    listed = any(name in (dig(raw, "status", "capacity") or ()) for name in settings.gpu_resources)
    listed = listed or own.get("nvidia.com/gpu.present") == "true"
    has_had_gpus = gpus > 0 or listed or bool(last and last.has_had_gpus)
    ready = "Ready" in conditions(raw)
    closed, planned = _closed_by_others(raw, taints)
    system = (dig(raw, "status", "nodeInfo", "systemUUID") or "").lower()
    node = Node(
        name=raw["metadata"]["name"],
        gpus=gpus,
        ready=ready,
        mark=mark_of(raw),
        has_leftovers=names.REMEDY in own,
        closed_by_others=closed,
        planned_work=planned,
        joined_at=created_at(raw),
        boot_id=dig(raw, "status", "nodeInfo", "bootID") or "",
        hardware=frozenset(() if _PLACEHOLDER_UUID.fullmatch(system) else [f"system:{system}"]),
        powered_off=any(taint.key == _OUT_OF_SERVICE for taint in taints),
        topology={key: own[key] for key in settings.topology_labels if key in own},
        conditions=_faults(raw),
        addresses=tuple(one["address"] for one in dig(raw, "status", "addresses") or ()),
    )
    return NodeRecord(
        node=node,
        labels=own,
        taints=tuple(filter(_keeps_pods_off, taints)),
        has_had_gpus=has_had_gpus,
        has_served=(ready and (gpus > 0 or not has_had_gpus)) or bool(last and last.has_served),
    )


def _keeps_pods_off(taint: Taint) -> bool:
    """Kubernetes' own taints repeat what `ready` and `closed_by_others` say."""
    repeats = taint.key.removeprefix("node.kubernetes.io/") in ("unschedulable", "not-ready")
    return taint.effect != "PreferNoSchedule" and taint.key != names.TAINT and not repeats


def _closed_by_others(raw: Json, taints: list[Taint]) -> tuple[str, bool]:
    """Why it is closed, and whether that is planned work."""
    keys = {taint.key for taint in taints}
    if labels(raw).get(_UPGRADE, "") not in _NOT_UPGRADING:
        return "its driver is being upgraded", True
    if "deletionTimestamp" in raw["metadata"] or keys & _BEING_REMOVED:
        return "being removed", True
    if _OUT_OF_SERVICE in keys:
        return "out of service", False
    if dig(raw, "spec", "unschedulable"):
        if NVSENTINEL_CORDON in labels(raw):
            return "cordoned by NVSentinel", False
        if names.CORDON not in annotations(raw):
            return "cordoned", True
    return "", False


def _faults(raw: Json) -> tuple[Condition, ...]:
    return tuple(
        Condition(
            name=name,
            message=(one.get("message") or one.get("reason") or "")[:500],
            since=seconds(one.get("lastTransitionTime")) or created_at(raw),
            fatal=bool(_FATAL.fullmatch(name)),
        )
        for name, one in conditions(raw).items()
        if _FATAL.fullmatch(name) or _SUSPECT.fullmatch(name)
    )
