"""Which incidents the policy lets us act on."""

from collections.abc import Iterator

from detectors.findings import Finding, Incident, Kind, Scope, Urgency
from recovery.history import OURSELVES, Exclusion, NodeStage
from recovery.planner.draft import Draft, Fault
from recovery.policy import Mode

_EXPECTED_IN_PLANNED_WORK = (Kind.SILENT, Kind.REBOOT, Kind.GPU_LOST)


def current_faults(draft: Draft) -> dict[str, Fault]:
    """By node: its open exclusion, or else the open incident that calls for one."""
    faults = faults_in_incidents(draft)
    for name, exclusion in draft.excluded.items():
        found = faults.pop(name, None)
        if exclusion.stage is not NodeStage.RELEASING and exclusion.urgency is not Urgency.NONE:
            faults[name] = fault_of(exclusion, found)
    return faults


def faults_in_incidents(draft: Draft) -> dict[str, Fault]:
    ended = sorted(
        (one for one in draft.exclusions.values() if one.released_at is not None),
        key=lambda one: one.released_at or 0,
    )
    last_release = {one.node: one for one in ended}
    faults: dict[str, Fault] = {}
    for incident in draft.incidents:
        if incident.scope is not Scope.NODE or incident.exclude_at is None:
            continue
        release = last_release.get(incident.subject)
        grounds = [one for one in _enforced(draft, incident) if not _is_spent(one, release)]
        if grounds:
            fatal = any(one.urgency is Urgency.NOW for one in grounds)
            faults[incident.subject] = Fault(
                node=incident.subject,
                reason=incident.summary,
                urgency=Urgency.NOW if fatal else Urgency.NEXT_CHECKPOINT,
                remedy=incident.remedy,
                kind=incident.kind,
                incident=incident.id,
                onset=min(one.onset for one in grounds),
                known_at=incident.exclude_at,
            )
    return faults


def _enforced(draft: Draft, incident: Incident) -> Iterator[Finding]:
    decisive = [one for one in incident.findings if one.urgency is not Urgency.NONE]
    # Where none decides alone, weaker signs have agreed, and the incident speaks for them.
    agreement = Finding(
        incident.kind, incident.onset, incident.exclude_at or 0, incident.summary, incident.urgency
    )
    planned = draft.has_planned_work(incident.subject)
    for finding in decisive or [agreement]:
        expected = planned and finding.kind in _EXPECTED_IN_PLANNED_WORK
        if not expected and draft.policy.mode(finding.kind, finding.urgency) is Mode.ENFORCE:
            yield finding


def _is_spent(finding: Finding, release: Exclusion | None) -> bool:
    """A person who releases a node overrules all that had begun; we only what we knew of."""
    if release is None or release.released_at is None:
        return False
    moment = finding.detected_at if release.released_by == OURSELVES else finding.onset
    return moment <= release.released_at


def fault_of(exclusion: Exclusion, found: Fault | None = None) -> Fault:
    return Fault(
        node=exclusion.node,
        reason=exclusion.reason,
        urgency=exclusion.urgency,
        remedy=exclusion.remedy,
        kind=exclusion.kind,
        incident=exclusion.incident,
        onset=found.onset if found else exclusion.excluded_at,
        known_at=min(exclusion.excluded_at, found.known_at if found else exclusion.excluded_at),
    )
