"""Kueue: whether it holds a job back, and how to undo what it adds to a job that it admits."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

from recovery.kubernetes.kinds import Kind
from recovery.kubernetes.objects import Json, Resource, controller, dig, labels

WORKLOADS = [Resource("workloads", "kueue.x-k8s.io", version) for version in ("v1beta2", "v1beta1")]
_PREFIX = "kueue.x-k8s.io/"
_ADDED_ON_ADMISSION = (
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec", "nodeSelector"),
    ("spec", "tolerations"),
    ("spec", "schedulingGates"),
)


@dataclass(frozen=True, slots=True)
class Workload:
    job_uid: str
    active: bool
    """A person holds a queued job back by making its Workload inactive."""
    originals: Mapping[str, Mapping[tuple[str, str], object]]
    """For each role, the fields of its template from before admission."""


def read_workload(raw: Json) -> Workload:
    return Workload(
        job_uid=labels(raw).get(_PREFIX + "job-uid") or controller(raw).get("uid", ""),
        active=dig(raw, "spec", "active") is not False,
        originals={
            one.get("name", "main"): {
                path: dig(one, "template", *path) for path in _ADDED_ON_ADMISSION
            }
            for one in dig(raw, "spec", "podSets") or ()
        },
    )


def as_submitted(manifest: Json, kind: Kind, workload: Workload | None) -> Json:
    """A copy that will queue again, and may be admitted to other nodes than before."""
    fresh = copy.deepcopy(manifest)
    parent = fresh
    for key in kind.suspend[:-1]:
        parent = parent.setdefault(key, {})
    parent[kind.suspend[-1]] = True
    for role in kind.roles(fresh):
        originals = workload.originals.get(role.name, {}) if workload else {}
        for (part, field), value in originals.items():
            role.template.setdefault(part, {}).pop(field, None)
            role.template[part] |= {field: copy.deepcopy(value)} if value else {}
        _drop_own_marks(role.template)
    # A Workload's templates may hold the labels that name the old job.
    kind.clear_generated(fresh)
    return fresh


def _drop_own_marks(template: Json) -> None:
    """What can be told for Kueue's even when the Workload is gone."""
    for field in ("labels", "annotations"):
        for key in ("podset", "workload", "tas", "local-queue-name", "cluster-queue-name"):
            (dig(template, "metadata", field) or {}).pop(_PREFIX + key, None)
    if gates := dig(template, "spec", "schedulingGates"):
        gates[:] = [gate for gate in gates if not gate["name"].startswith(_PREFIX)]
