"""The lifecycle of incidents. It takes signs in time order, and knows nothing of arrays."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from math import inf

from detectors.findings import Finding, Incident, Kind, Scope, Urgency
from detectors.incidents.episodes import Episode, Member, Standing, incident_id
from detectors.incidents.fleet import JOB_PREFIX, WHOLE_FLEET, Surroundings
from detectors.limits import Limits
from detectors.signs import Sign, sign_of

# A state that is seen to be over is over. Other symptoms come and go with the load.
_STATES = (Kind.GPU_LOST, Kind.SILENT, Kind.LINK_DOWN, Kind.ROW_REMAP, Kind.HANG, Kind.NFS_HUNG)
_STATE_CLEARS_AFTER = 60
_PLANNED = (
    Kind.SILENT,
    Kind.REBOOT,
    Kind.GPU_LOST,
    Kind.LINK_DOWN,
    Kind.LINK_FLAP,
    Kind.HOST_STALL,
)
_OF_EXPORTS = (Kind.NFS_HUNG, Kind.NFS_SLOW)

Observed = Callable[[str, Kind], bool]
"""Whether a row holds samples of a node that could show this kind of finding."""


@dataclass
class Book:
    """All that the ledger remembers."""

    nodes: dict[str, Episode] = field(default_factory=dict)
    jobs: dict[str, Episode] = field(default_factory=dict)
    fleet: dict[str, Episode] = field(default_factory=dict)
    ended: list[Episode] = field(default_factory=list)
    spent: dict[str, dict[str, Standing]] = field(default_factory=dict)
    """By node: what still showed when it was released. It opens nothing until it has cleared."""
    released_at: dict[str, float] = field(default_factory=dict)

    def open_episodes(self) -> list[Episode]:
        return [*self.nodes.values(), *self.jobs.values(), *self.fleet.values()]


class Ledger:
    def __init__(self, limits: Limits, book: Book, ignored: Collection[Kind]) -> None:
        self.book, self._limits, self._ignored = book, limits, ignored
        self._changed: dict[str, Episode] = {}
        self._next_lapse = -inf

    def changes(self) -> list[Incident]:
        """The incidents that changed since the last call."""
        changed, self._changed = self._changed, {}
        return [episode.incident() for episode in changed.values()]

    def take(self, signs: Iterable[Sign], around: Surroundings) -> None:
        """The signs of one moment."""
        for sign in signs:
            if sign.kind in self._ignored:
                continue
            if sign.scope is Scope.NODE:
                self._take_for_node(sign, around)
            elif sign.scope is Scope.JOB:
                self._take_for_job(sign)
            else:
                self._take_for_fleet(sign, around)

    def _take_for_node(self, sign: Sign, around: Surroundings) -> None:
        node, episode = sign.subject, self.book.nodes.get(sign.subject)
        if episode and self._renew(episode, sign):
            return
        if spent := self.book.spent.get(node, {}).get(sign.key) if sign.lasts is None else None:
            spent.last_sign, spent.clean_for = sign.time, 0
            return
        is_planned = node in around.context and around.context[node].planned_work
        is_deleted = around.context and node not in around.context and sign.kind is Kind.SILENT
        if is_deleted or (is_planned and sign.kind in _PLANNED and not sign.own):
            return
        if not sign.own and self._is_covered(sign):
            return
        # The sweep is for what no rule foresaw.
        if not sign.opens or (episode and sign.kind is Kind.SWEEP):
            return
        finding = sign.finding()
        if not finding or finding.onset <= self.book.released_at.get(node, -inf):
            return
        if not self._share(sign, finding, around) or sign.own:
            self._add(self.book.nodes, node, sign, finding)

    def _take_for_job(self, sign: Sign) -> None:
        episode = self.book.jobs.get(sign.subject)
        if (episode and self._renew(episode, sign)) or not sign.opens:
            return
        if finding := sign.finding():
            episode = self._add(self.book.jobs, sign.subject, sign, finding)
            episode.members = {node: Member(sign.time, sign.time) for node in sign.crowd()}

    def _take_for_fleet(self, sign: Sign, around: Surroundings) -> None:
        if (sign.lasts is None and self._is_covered(sign)) or not sign.opens:
            return
        if (finding := sign.finding()) and not self._share(sign, finding, around):
            trait = sign.device if sign.kind in _OF_EXPORTS else WHOLE_FLEET
            self._join(trait, {sign.subject, *sign.crowd()}, sign, finding)

    def _renew(self, episode: Episode, sign: Sign) -> bool:
        standing = episode.standings.get(sign.key)
        if not standing or not standing.is_open:
            return False
        standing.last_sign, standing.clean_for = max(standing.last_sign, sign.time), 0
        if sign.lasts is None:
            standing.lapses_at = None
        elif standing.lapses_at is not None and (news := sign.finding()):
            standing.lapses_at = max(standing.lapses_at, sign.time + sign.lasts)
            old = standing.finding
            evidence = news.evidence if sign.opens else old.evidence
            standing.finding = replace(old, evidence=evidence, lines=old.lines or news.lines)
            if standing.finding != old:
                self._changed[episode.id] = episode
        return True

    def _add(self, shelf: dict[str, Episode], key: str, sign: Sign, finding: Finding) -> Episode:
        if key not in shelf:
            name = incident_id(sign.subject, finding)
            taken = sum(each.id.startswith(name) for each in self.book.ended[-50:])
            name += f"-{taken + 1}" if taken else ""
            shelf[key] = Episode(name, sign.scope, sign.subject, sign.job)
        episode = shelf[key]
        if earlier := episode.standings.get(sign.key):
            first = earlier.finding
            finding = replace(finding, onset=first.onset, detected_at=first.detected_at)
        lapses_at = None if sign.lasts is None else sign.time + sign.lasts
        episode.standings[sign.key] = Standing(finding, sign.time, lapses_at)
        self._next_lapse = min(self._next_lapse, lapses_at or inf)
        episode.job = episode.job or sign.job
        if finding.urgency is not Urgency.NONE and episode.exclude_at is None:
            episode.exclude_at = sign.time
        self._changed[episode.id] = episode
        return episode

    def _fleet_of(self, kind: Kind) -> list[Episode]:
        return [each for key, each in self.book.fleet.items() if key.startswith(f"{kind} ")]

    def _is_covered(self, sign: Sign) -> bool:
        """A node that still shows it when the others have recovered has a fault of its own."""
        for episode in self._fleet_of(sign.kind):
            if member := episode.members.get(sign.subject):
                was_recent = member.last_sign >= sign.time - self._limits.at_once
                member.last_sign = sign.time
                if (was_recent or sign.lasts is None) and self._still_many(episode, sign.time):
                    for standing in episode.standings.values():
                        standing.last_sign, standing.clean_for = sign.time, 0
                    return True
        return False

    def _still_many(self, episode: Episode, time: float) -> bool:
        count = 0
        for member in episode.members.values():
            count += member.last_sign >= time - self._limits.at_once
            if count >= self._limits.many_nodes:
                return True
        return False

    def _share(self, sign: Sign, finding: Finding, around: Surroundings) -> bool:
        """Put the sign down to a shared cause, if many nodes have begun to show it."""
        node, since = sign.subject, sign.time - self._limits.at_once
        older: set[str] = set()
        for episode in self._fleet_of(sign.kind):
            if next(reversed(episode.members.values())).joined_at < since:
                older.update(episode.members)
            elif episode.subject == sign.device or around.shares(node, episode.subject, sign.time):
                self._join(episode.subject, [node], sign, finding)
                return True
        crowd = {node, *sign.crowd()}
        for other, episode in self.book.nodes.items():
            for standing in episode.open_standings():
                if (standing.finding.kind, standing.finding.code) == (sign.kind, sign.code):
                    (crowd if standing.finding.detected_at >= since else older).add(other)
        shared = around.shared_by(node, sorted(crowd - older), sign.time, self._limits)
        if shared:
            trait, nodes = shared
            self._join(sign.device if sign.kind in _OF_EXPORTS else trait, nodes, sign, finding)
        return shared is not None

    def _join(self, trait: str, nodes: Collection[str], sign: Sign, finding: Finding) -> None:
        key = f"{sign.kind} {trait}"
        lasts = sign.lasts and min(sign.lasts, self._limits.clear_after)
        if key not in self.book.fleet:
            job = trait.removeprefix(JOB_PREFIX) if trait.startswith(JOB_PREFIX) else ""
            shared = replace(sign, subject=trait, scope=Scope.FLEET, job=job, lasts=lasts)
            evidence = f"{sign.subject}: {finding.evidence}"
            example = replace(finding, evidence=evidence, urgency=Urgency.NONE)
            self._add(self.book.fleet, key, shared, example)
        episode = self.book.fleet[key]
        for standing in episode.standings.values():
            standing.last_sign, standing.clean_for = sign.time, 0
            standing.lapses_at = None if lasts is None else sign.time + lasts
        self._next_lapse = min(self._next_lapse, sign.time + (lasts or inf))
        for node in sorted(nodes):
            if node not in episode.members:
                episode.members[node] = Member(sign.time, sign.time)
                self._changed[episode.id] = episode

    def age(self, time: float, elapsed: float, step: float, observed: Observed) -> None:
        """Count one row towards the end of each finding that it could have shown, and did not."""

        def is_over(standing: Standing, node: str | None) -> bool:
            kind = standing.finding.kind
            if standing.lapses_at is not None or standing.last_sign >= time:
                return False
            if node is None or observed(node, kind):
                standing.clean_for += elapsed
            needed = _STATE_CLEARS_AFTER if kind in _STATES else self._limits.clear_after
            return standing.clean_for >= max(needed, 3 * step)

        for episode in self.book.open_episodes():
            node = episode.subject if episode.scope is Scope.NODE else None
            self._close(episode, [s for s in episode.open_standings() if is_over(s, node)], time)
        for node, spent in list(self.book.spent.items()):
            self.book.spent[node] = {key: s for key, s in spent.items() if not is_over(s, node)}
            if not self.book.spent[node]:
                del self.book.spent[node]

    def lapse(self, time: float) -> None:
        """End the findings whose time is up, each at its own time."""
        if time < self._next_lapse:
            return
        self._next_lapse = inf
        for episode in self.book.open_episodes():
            timed = [
                (s.lapses_at, s) for s in episode.open_standings() if s.lapses_at and not s.pinned
            ]
            for lapses_at, standing in sorted(timed, key=lambda pair: pair[0]):
                if lapses_at > time:
                    self._next_lapse = min(self._next_lapse, lapses_at)
                elif standing.is_open:
                    self._close(episode, [standing], lapses_at)

    def standings(self, node: str) -> list[Standing]:
        return self.book.nodes[node].open_standings() if node in self.book.nodes else []

    def unpin(self, standing: Standing, lapses_at: float) -> None:
        standing.pinned, standing.lapses_at = False, lapses_at
        self._next_lapse = min(self._next_lapse, lapses_at)

    def end(self, node: str, standings: Iterable[Standing], time: float) -> None:
        if node in self.book.nodes:
            self._close(self.book.nodes[node], list(standings), time)

    def end_shared(self, kind: Kind, trait: str, time: float) -> None:
        if episode := self.book.fleet.get(f"{kind} {trait}"):
            self._close(episode, episode.open_standings(), time)

    def release(self, node: str, time: float) -> None:
        """The node is back in service, and the evidence so far is spent."""
        if time <= self.book.released_at.get(node, -inf):
            return
        self.book.released_at[node] = time
        episode = self.book.nodes.get(node)
        if not episode:
            return
        before = {
            k: s for k, s in episode.standings.items() if s.is_open and s.finding.onset <= time
        }
        later = [s for s in episode.open_standings() if s.finding.onset > time]
        lasting = {key: replace(each) for key, each in before.items() if each.lapses_at is None}
        self.book.spent[node] = self.book.spent.get(node, {}) | lasting
        if not before:
            return
        # We may learn of a release only after the fault that followed it.
        reborn = [replace(standing) for standing in later]
        self._close(episode, episode.open_standings(), time)
        for standing in reborn:
            finding, lapses_at = standing.finding, standing.lapses_at
            lasts = lapses_at and lapses_at - finding.detected_at
            self._add(
                self.book.nodes, node, sign_of(finding, node, lasts, job=episode.job), finding
            )

    def _close(self, episode: Episode, standings: list[Standing], time: float) -> None:
        """An exclusion ends with its grounds, so that an open one is always safe to act on."""
        if not standings:
            return
        rest = [each for each in episode.open_standings() if all(each is not s for s in standings)]
        has_grounds = any(each.finding.urgency is not Urgency.NONE for each in rest)
        if not rest or (episode.exclude_at is not None and not has_grounds):
            standings = episode.open_standings()
            episode.ended_at = time = max(time, *(each.finding.detected_at for each in standings))
            self._shelve(episode)
        for standing in standings:
            standing.finding = replace(standing.finding, ended_at=time)
        self._changed[episode.id] = episode

    def _shelve(self, episode: Episode) -> None:
        self.book.ended.append(episode)
        if episode.scope is Scope.FLEET:
            self.book.fleet = {
                k: each for k, each in self.book.fleet.items() if each is not episode
            }
        else:
            del (self.book.nodes if episode.scope is Scope.NODE else self.book.jobs)[
                episode.subject
            ]
