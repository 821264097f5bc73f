"""What is left for a person to do about an incident."""

from dataclasses import dataclass
from shlex import quote

from detectors.findings import Incident, Kind, Scope, Urgency
from recovery.planner.words import command
from steadyrun.runbook import REMEDIES


@dataclass(frozen=True)
class Step:
    text: str
    command: str = ""


def next_step(incident: Incident, *, excluded: bool, enforce: bool, scheduler: str) -> Step:
    remedy, subject = REMEDIES[incident.remedy], quote(incident.subject)
    if incident.scope is Scope.NODE and excluded:
        when = "When there is time" if incident.ended_at is None else "If nobody has yet"
        return Step(
            f"Nothing urgent: the node takes no new jobs. {when}, {remedy}, then release it.",
            command("release", incident.subject, "--reason", "repaired"),
        )
    if incident.ended_at is not None:
        return Step("Nothing: the evidence no longer holds.")
    if incident.scope is Scope.FLEET:
        return Step(f"Many nodes show this at once, so look at what they share: {remedy}.")
    if incident.scope is Scope.JOB:
        if incident.kind is not Kind.HANG or not enforce:
            return Step("Look at the job's ranks, and restart it if it makes no progress.")
        return Step(
            "Unless steadyrun restarts hung jobs here, take the ranks' stacks and restart it.",
            command("retry", incident.subject, "--reason", "hung"),
        )
    if incident.exclude_at is None:
        return Step(f"Nothing yet: the node stays in service. If this goes on, {remedy}.")
    if enforce:
        return Step(
            f"The node is still in service. Take it out, then {remedy}.",
            command("exclude", incident.subject, *["--now"] * (incident.urgency is Urgency.NOW)),
        )
    return Step(
        f"A dry run changes nothing. Take the node out yourself, move its jobs, then {remedy}.",
        f"scontrol update NodeName={subject} State=DRAIN Reason={incident.kind}"
        if scheduler == "slurm"
        else f"kubectl cordon {subject}",
    )
