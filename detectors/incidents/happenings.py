"""The rules for single moments: events from logs, and rare changes in the samples."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from math import inf

from collector.clock import say_duration
from collector.events import Event, EventKind, Remedy, Severity
from collector.xids import xid_event
from detectors.findings import Finding, Kind, Scope, Urgency
from detectors.incidents.episodes import Standing
from detectors.incidents.intake import Intake
from detectors.incidents.journal import Entry, Journal, subject_of
from detectors.incidents.ledger import Ledger
from detectors.limits import Limits
from detectors.needs import NVLINK_RETRAINS
from detectors.rules.changes import Change, GaugeChange, Reboot, Rise
from detectors.signs import sign_of

_KINDS = {
    EventKind.XID: Kind.XID,
    EventKind.SXID: Kind.SXID,
    EventKind.GPU_LOST: Kind.GPU_LOST,
    EventKind.NIC: Kind.NIC,
    EventKind.NFS: Kind.NFS_HUNG,
    EventKind.MEMORY: Kind.HOST_MEMORY,
    EventKind.PCIE: Kind.PCIE,
    EventKind.AMDGPU: Kind.AMDGPU,
}
_OF_GPUS = (EventKind.XID, EventKind.GPU_LOST, EventKind.AMDGPU)
_CURED_BY_REBOOT = (Remedy.REBOOT, Remedy.RESET_GPU, Remedy.RESTART_JOB)
_OUTAGES = ("link_down", "not_responding")
_LINK_DROP = "link drop"
# DCGM refreshes its values every 30 s, and clocks differ a little.
_GAUGE_LAG = 60
_TOGETHER = 30


@dataclass(frozen=True)
class Happenings:
    """Gives the ledger the signs of one pass."""

    journal: Journal
    intake: Intake
    step: float
    gpu_at: Callable[[str, str], str]
    """A node's GPU index for a PCI address, or the address if that is unknown."""
    admitted: list[Event] = field(default_factory=list)

    @property
    def limits(self) -> Limits:
        return self.intake.limits

    @property
    def ledger(self) -> Ledger:
        return self.intake.ledger

    def take(self, what: Event | Change) -> None:
        match what:
            case Event():
                self._event(what)
            case GaugeChange():
                self._gauge(what)
            case Rise():
                self._rise(what)
            case Reboot():
                self._reboot(what)

    def pass_time(self, time: float) -> None:
        waiting, wait = self.journal.waiting, self.limits.link_down_for
        while waiting and waiting[0].time + wait <= time:
            self.ledger.lapse(waiting[0].time + wait)
            self._lasting_outage(waiting.pop(0), wait)
        self.ledger.lapse(time)

    def _sign(
        self,
        node: str,
        finding: Finding,
        lasts: float,
        *,
        own: bool = False,
        opens: bool = True,
        scope: Scope = Scope.NODE,
        crowd: Collection[str] = (),
    ) -> None:
        job = self.intake.around.jobs_at(finding.detected_at).get(node, "")
        sign = sign_of(finding, node, lasts, job=job, own=own)
        self.intake.take([replace(sign, opens=opens, scope=scope, crowd=lambda: crowd)])

    def _event(self, reported: Event) -> None:
        event = replace(reported, device=self.gpu_at(reported.node, reported.device))
        is_new = self.journal.admit(event, _GAUGE_LAG + self.step)
        if is_new:
            self.admitted.append(reported)
        if event.time < self.journal.cleared_at(event):
            return
        if event.severity is Severity.RECOVERED:
            if is_new:
                self._recovery(event)
        elif event.topic in _OUTAGES:
            if is_new:
                self._outage(event)
        elif event.severity in (Severity.FATAL, Severity.SUSPECT) and (is_new or event.line):
            self._fault(event, is_new)

    def _fault(self, event: Event, is_new: bool) -> None:
        finding, limits = _finding_of(event), self.limits
        if event.severity is Severity.FATAL:
            finding = replace(finding, urgency=Urgency.NOW)
            self._sign(event.node, finding, limits.fatal_lasts, own=True, opens=is_new)
            return
        times = self._recent(subject_of(event), event.node, event.device, event.time)
        if len(times) < limits.recurrences:
            self._sign(event.node, finding, limits.clear_after, opens=is_new)
            return
        evidence = f"{finding.evidence}, {_how_often(times)}"
        recurring = replace(finding, evidence=evidence, onset=times[0])
        self._sign(event.node, recurring, limits.recurrence_within, opens=is_new)

    def _recent(
        self, what: str, node: str, device: str, time: float, within: float | None = None
    ) -> list[float]:
        released_at = self.ledger.book.released_at.get(node, -inf)
        after = max(time - (within or self.limits.recurrence_within), released_at)
        return self.journal.times(what, node, device, after, time)

    def _outage(self, event: Event) -> None:
        if self.journal.outages.setdefault(_outage_key(event), event) is event:
            self.journal.waiting.append(event)
        if event.kind is EventKind.NIC:
            self._link_dropped(event.time, event.node, event.device, 1, (event.line,))

    def _lasting_outage(self, event: Event, wait: float) -> None:
        evidence = f"{_finding_of(event).evidence}, for {say_duration(wait)} so far"
        finding = replace(_finding_of(event), evidence=evidence, detected_at=event.time + wait)
        if event.kind is EventKind.NFS:
            # The line points at the server or the path, and blames no node.
            finding = replace(finding, remedy=Remedy.CHECK_STORAGE)
            self._sign(event.node, finding, self.limits.clear_after, scope=Scope.FLEET)
        else:
            finding = replace(finding, kind=Kind.LINK_DOWN, remedy=Remedy.CHECK_CABLING)
            others = [each.node for each in self.journal.waiting if each.kind is EventKind.NIC]
            self._sign(event.node, finding, self.limits.fatal_lasts, crowd=others)

    def _recovery(self, event: Event) -> None:
        node, journal = event.node, self.journal
        if outage := journal.outages.pop(_outage_key(event), None):
            journal.waiting[:] = [each for each in journal.waiting if each != outage]
        if event.kind is EventKind.NFS:
            if all(each.device != event.device for each in journal.outages.values()):
                self.ledger.end_shared(Kind.NFS_HUNG, event.device, event.time)
            return
        here = [each for each in self.ledger.standings(node) if each.finding.device == event.device]
        if event.kind is EventKind.NIC:
            over = [each for each in here if each.finding.kind is Kind.LINK_DOWN]
        else:
            over = [each for each in here if event.code and each.finding.code == event.code]
            # The driver had asked for a reset, and now says that it has had one.
            over += [each for each in here if over and each.finding.remedy is Remedy.RESET_GPU]
        self.ledger.end(node, [s for s in over if s.last_sign <= event.time], event.time)

    def _link_dropped(
        self, time: float, node: str, device: str, drops: int, lines: tuple[str, ...] = ()
    ) -> None:
        limits, many, together = self.limits, self.limits.many_nodes, max(_TOGETHER, self.step / 2)
        # Reseating a cable once can count several drops.
        for _ in range(min(drops, max(limits.link_flaps - 1, 1))):
            self.journal.note(_LINK_DROP, node, Entry(time, device))
        finding = Finding(
            Kind.LINK_FLAP,
            time,
            time,
            f"link {device} went down",
            remedy=Remedy.CHECK_CABLING,
            device=device,
            signals=("link_downs", "port_sent"),
            lines=tuple(filter(None, lines)),
        )
        crowd = self.journal.nodes_with(_LINK_DROP, time, together, many)
        if len(crowd) >= many:
            self._sign(node, finding, limits.clear_after, scope=Scope.FLEET, crowd=[node, *crowd])
            return
        times = self._recent(_LINK_DROP, node, device, time, limits.link_flaps_within)
        times = [
            each
            for each in (times if len(times) >= limits.link_flaps else ())
            if len(self.journal.nodes_with(_LINK_DROP, each, together, many)) < many
        ]
        if len(times) >= limits.link_flaps:
            evidence = f"link {device} is flapping: it went down {_how_often(times)}"
            finding = replace(finding, onset=times[0], evidence=evidence, urgency=Urgency.NOW)
            self._sign(node, finding, limits.link_flaps_within)

    def _rise(self, rise: Rise) -> None:
        time, node, gpu, limits = rise.time, rise.node, rise.device, self.limits
        finding = Finding(Kind.ECC, time, time, "", device=gpu, signals=(rise.signal,))
        if rise.signal == "link_downs":
            self._link_dropped(time, node, rise.device, rise.amount)
        elif rise.signal == "remapped_rows_correctable":
            for _ in range(min(rise.amount, limits.recurrences)):
                self.journal.note(rise.signal, node, Entry(time, gpu))
            if len(times := self._recent(rise.signal, node, gpu, time)) >= limits.recurrences:
                evidence = f"GPU {gpu} keeps remapping memory rows: {_how_often(times)}"
                finding = replace(finding, kind=Kind.ROW_REMAP, onset=times[0], evidence=evidence)
                self._sign(node, finding, limits.recurrence_within)
        elif rise.signal in NVLINK_RETRAINS:
            evidence = f"an NVLink of GPU {gpu} had to be retrained ({rise.signal} +{rise.amount})"
            self._sign(
                node, replace(finding, kind=Kind.NVLINK, evidence=evidence), limits.clear_after
            )
        else:
            evidence = f"GPU {gpu} had an uncorrectable memory error ({rise.signal} +{rise.amount})"
            # Once the row is remapped its page is fenced off, so work may finish first.
            urgency = Urgency.NEXT_CHECKPOINT if rise.signal.startswith("remap") else Urgency.NOW
            finding = replace(finding, evidence=evidence, urgency=urgency, remedy=Remedy.RESET_GPU)
            self._sign(node, finding, limits.fatal_lasts, own=True)

    def _gauge(self, change: GaugeChange) -> None:
        time, node = change.time, change.node
        if change.old and not change.still_shown:
            if not change.new:
                self.journal.cleared[f"{node} {change.old}"] = time
            for standing in self.ledger.standings(node):
                if standing.pinned and standing.finding.code == change.old:
                    # A later code hides the earlier one, and cures nothing.
                    lasts = self.limits.fatal_lasts if change.new else 0
                    self.ledger.unpin(standing, time + lasts)
        if not change.new:
            return
        event = xid_event(time, node, change.new, change.gpu)
        if not change.from_the_start:
            self._event(event)
        elif event.severity is Severity.FATAL and not self._standing_xids(node, change.new):
            evidence = f"{_finding_of(event).evidence} was on the gauge from the first sample"
            self._sign(
                node, replace(_finding_of(event), evidence=evidence), self.limits.fatal_lasts
            )
        if event.severity is Severity.FATAL:
            for standing in self._standing_xids(node, change.new):
                standing.pinned = True

    def _standing_xids(self, node: str, code: int) -> list[Standing]:
        standings = self.ledger.standings(node)
        return [s for s in standings if (s.finding.kind, s.finding.code) == (Kind.XID, code)]

    def _reboot(self, reboot: Reboot) -> None:
        node, standings = reboot.node, self.ledger.standings(reboot.node)
        self.journal.cleared[node] = reboot.booted_at
        is_scheduled = node in self.intake.around.context
        was_the_remedy = any(
            each.finding.urgency is not Urgency.NONE or each.finding.remedy in _CURED_BY_REBOOT
            for each in standings
            # In a replay nobody acted, so a node that went dark under a job has crashed.
            if is_scheduled or not reboot.in_use or each.finding.kind is not Kind.SILENT
        )
        cured = [
            each
            for each in standings
            if each.finding.remedy in _CURED_BY_REBOOT
            and (each.lapses_at is None or each.last_sign < reboot.booted_at)
        ]
        self.ledger.end(node, cured, reboot.time)
        # The new kernel will not say that the old one's links and servers are back.
        for outage in list(self.journal.outages.values()):
            if outage.node == node and outage.time < reboot.booted_at:
                self._recovery(replace(outage, time=reboot.time))
        # A replay cannot know what was planned, but nobody plans to reboot a node under a job.
        if not was_the_remedy and (reboot.in_use or is_scheduled):
            evidence = "the node rebooted" + (" under a job" if reboot.in_use else ", unplanned")
            finding = Finding(
                Kind.REBOOT, reboot.booted_at, reboot.time, evidence, signals=("uptime",)
            )
            self._sign(node, finding, self.limits.clear_after)


def _finding_of(event: Event) -> Finding:
    where = f"GPU {event.device}" if event.kind in _OF_GPUS else event.device
    named = not event.device or (event.device in event.summary and not event.device.isdigit())
    return Finding(
        _KINDS[event.kind],
        event.time,
        event.time,
        event.summary if named else f"{event.summary} on {where}",
        remedy=Remedy.INVESTIGATE if event.remedy is Remedy.NONE else event.remedy,
        device=event.device,
        code=event.code,
        signals=("gpu_power", "gpu_temperature", "sm_clock") if event.kind in _OF_GPUS else (),
        lines=(event.line,) if event.line else (),
    )


def _outage_key(event: Event) -> str:
    return f"{event.node} {event.kind} {event.device}"


def _how_often(times: list[float]) -> str:
    span = times[-1] - times[0]
    return f"{len(times)} times " + (f"in {say_duration(span)}" if span else "at once")
