"""One pass over one log, in bounded memory, which keeps the lines that could be the failure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from detectors.causes import Cause
from detectors.joblogs.lines import host_of, plain, quote, rank_of, split_prefix, time_of
from detectors.joblogs.rules import CUES, Role, Rule, built_in_rule

# Lower case with every digit 0: lines of one shape need to be looked at only once.
_SHAPE = bytes.maketrans(
    b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz"
)
_PROGRESS = re.compile(
    rb"loss['\"]?[ :=]+-?0|(?<![a-z_])(step|iter|iteration)[ :=\[]+0+ */ *0|^step[ :=]+0"
)
_STRUCTURE = re.compile(rb'traceback|file "|root cause|(host|rank) +: |nranks|restart|train')

_FRAME = re.compile(r'\s*File ".*", line \d+')
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct")
_NOT_FATAL = re.compile(r"Exception (ignored|in thread)|--- Logging error|Error in atexit")
_EXCEPTION_FIRST = re.compile(r"\s*[\w.]+(:|$)")
_WARNING = re.compile(
    r"(?-i:Warning: |\bWARNING\b|\[W[\d ]|\[WARN)|\b(retrying|will (retry|try again)|retry (in|\d)"
    r"|skipping|falling back|ignoring|recovered|attempting to recover|reducing (the )?batch)",
    re.I,
)
_RESTARTED = re.compile(r"will restart worker group|Restarting worker group")
_FINISHED = re.compile(
    r"\b(training (is |has )?(completed?|finished|done)|finished training)\b(?! with)", re.I
)
_COMMUNICATOR = re.compile(r"NCCL INFO .*\brank (\d{1,7}) nranks (\d{1,7}) ", re.I)
_REPORT_FIELD = re.compile(r"\s+(host|rank) +: ([\w.-]{1,253})")

_PIECE, _OVERLAP = 4000, 400
# A dying job's other processes can flush one buffer of old progress lines after the failure.
_BUFFER_BYTES = 16384
_FLUSH_SECONDS = 120
_MOST_RANKS = 200_000


@dataclass
class Clue:
    """The first line that matched a rule, and how far training got after it."""

    rule: Rule
    log: str
    lines: tuple[str, ...]
    rank: int | None
    host: str
    time: float | None
    not_before: float | None
    """The time of the last progress line before it."""
    warning: bool
    """Its words, or its place in the log, say that the job may have gone on."""
    steps_after: int = 0
    bytes_after: int = 0

    @property
    def doubtful(self) -> bool:
        return self.warning or self.steps_after >= 2


@dataclass
class _Traceback:
    """What one rank is in the middle of printing."""

    open: bool = False
    fatal: bool = True
    chained: bool = False
    frame: str = ""
    raised: Clue | None = None


@dataclass
class Reading:
    name: str
    site_rules: Sequence[Rule]
    clues: list[Clue] = field(default_factory=list)
    hosts: dict[int, str] = field(default_factory=dict)
    """By global rank, from NCCL's start-up lines and torchrun's report."""
    blamed: tuple[int | None, str] = (None, "")
    """The rank and host that torchrun saw fail first. It is often a victim."""
    _tracebacks: dict[int | None, _Traceback] = field(default_factory=dict)
    _last_step: bytes = b""
    _world_size: int = 0
    _report: str = ""
    _report_host: str = ""

    def read(self, text: str) -> None:
        """Take the next whole lines."""
        block = text.encode(errors="replace")
        for line, shape in zip(
            block.splitlines(), block.translate(_SHAPE).splitlines(), strict=True
        ):
            if len(line) <= _PIECE:
                self._take(line, shape)
            else:
                for piece in _pieces(len(line)):
                    self._take(line[piece], shape[piece])

    def _take(self, raw: bytes, shape: bytes) -> None:
        cued, structural, step = _sort(shape)
        if cued or structural or self.site_rules:
            line = plain(raw.decode(errors="replace"))
            rule = next((rule for rule in self.site_rules if rule.search(line)), None)
            if (rule or cued or structural) and self._look_at(line, rule, cued):
                return
        if step and raw != self._last_step:
            self._last_step = raw
            if self.clues:
                self._outlive_clues(raw)

    def _look_at(self, line: str, rule: Rule | None, cued: bool) -> bool:
        """Whether the line is a clue."""
        message = split_prefix(line)[1]
        rank = rank_of(line)
        if len(self._tracebacks) > _MOST_RANKS:
            self._tracebacks.clear()
        traceback = self._tracebacks.setdefault(rank, _Traceback())
        if _follow_traceback(traceback, line, message):
            return False
        self._note_ranks(line, message)
        rule = rule or (built_in_rule(message) if cued else None)
        if rule and rule.cause is not Cause.NONE:
            # torchrun lists the workers that it killed itself ahead of the one that failed.
            if self._report != "others" or rule.role in (Role.VERDICT, Role.FAILURE):
                self._keep(self._clue(rule, line, message, traceback), traceback)
            return True
        if rule and "Error: " in message and "Caught " not in message:
            self._tracebacks[rank] = _Traceback()
        if _RESTARTED.search(message):
            for clue in self.clues:
                clue.warning = True
        elif _FINISHED.search(message):
            self.clues = [c for c in self.clues if not (c.doubtful or c.rule.survivable)]
        return False

    def _clue(self, rule: Rule, line: str, message: str, traceback: _Traceback) -> Clue:
        found = rule.search(message) or rule.search(line)
        named = found.groupdict() if found else {}
        rank = named.get("rank") or ""
        raised = bool(_EXCEPTION_FIRST.match(message))
        warning = not traceback.fatal or (not raised and _is_warning(line, rule))
        if rule.role is Role.EXCEPTION and not (raised or traceback.open):
            warning = True
        frame = (quote(traceback.frame),) if traceback.frame and traceback.open else ()
        return Clue(
            rule,
            self.name,
            (*frame, quote(line, found[0] if found else "")),
            int(rank[:9]) if rank.isdecimal() else rank_of(line),
            named.get("host") or host_of(line),
            time_of(line),
            time_of(self._last_step.decode(errors="replace")),
            warning,
        )

    def _keep(self, clue: Clue, traceback: _Traceback) -> None:
        earlier = traceback.raised if traceback.chained else None
        if traceback.open:
            traceback.raised = earlier if earlier and clue.rule.role is Role.EXCEPTION else clue
            traceback.open, traceback.chained, traceback.fatal = False, False, True
        # In a chain of exceptions the one that a rule knows says more than those around it.
        if earlier:
            if clue.rule.role is Role.EXCEPTION:
                return
            if earlier.rule.role is Role.EXCEPTION and clue.rule.role is not Role.HINT:
                self.clues = [kept for kept in self.clues if kept is not earlier]
        twin = next(
            (c for c in self.clues if c.rule is clue.rule and c.doubtful == clue.doubtful), None
        )
        if twin is None:
            self.clues.append(clue)
        elif twin.doubtful or (twin.time and clue.time and clue.time < twin.time):
            self.clues = [c for c in self.clues if c is not twin and not _stale(c, clue)] + [clue]

    def _outlive_clues(self, step: bytes) -> None:
        """Forget what training has clearly survived."""
        now = time_of(step.decode(errors="replace"))
        kept = []
        for clue in self.clues:
            since = now - clue.time if now and clue.time else 0
            if since >= 0:
                clue.steps_after += 1
                clue.bytes_after += len(step)
            mild = clue.warning or clue.rule.survivable
            if since < 0 or not (
                mild or since > _FLUSH_SECONDS or clue.bytes_after > _BUFFER_BYTES
            ):
                kept.append(clue)
        self.clues = kept

    def _note_ranks(self, line: str, message: str) -> None:
        if found := _COMMUNICATOR.search(message):
            # Only the largest communicator numbers its ranks as the job does.
            if (size := int(found[2])) > self._world_size:
                self._world_size, self.hosts = size, {}
            if size == self._world_size and int(found[1]) < _MOST_RANKS:
                self.hosts.setdefault(int(found[1]), host_of(line))
        elif message.strip() == "Failures:":
            self._report = "others"
        elif message.startswith("Root Cause (first observed failure)"):
            self._report = "first"
        elif self._report and (found := _REPORT_FIELD.match(message)):
            if found[1] == "host":
                self._report_host = found[2]
            elif found[2].isdecimal() and int(found[2]) < _MOST_RANKS:
                self.hosts[int(found[2])] = self._report_host
                if self._report == "first" and self.blamed[0] is None:
                    self.blamed = (int(found[2]), self._report_host)


def _stale(kept: Clue, new: Clue) -> bool:
    return kept.rule is new.rule and kept.doubtful and new.doubtful


def _follow_traceback(traceback: _Traceback, line: str, message: str) -> bool:
    """Whether the line is only the scaffolding of a Python traceback."""
    if _FRAME.match(message):
        traceback.open, traceback.frame = True, line
    elif _TRACEBACK.search(message):
        traceback.open, traceback.frame = True, ""
    elif _CHAINED.match(message):
        traceback.chained = True
        traceback.fatal = not (traceback.raised and traceback.raised.warning)
    elif _NOT_FATAL.search(message):
        traceback.fatal = False
    else:
        return False
    return True


def _is_warning(line: str, rule: Rule) -> bool:
    # Launchers report signals and exit codes at the level of a warning.
    serious = rule.cause is Cause.PREEMPTED or rule.role in (Role.VERDICT, Role.EXIT)
    return not serious and bool(_WARNING.search(line))


@lru_cache(maxsize=4096)
def _sort(shape: bytes) -> tuple[bool, bool, bool]:
    """Whether such a line may match a rule, may belong to a report, and shows a training step."""
    return bool(CUES.search(shape)), bool(_STRUCTURE.search(shape)), bool(_PROGRESS.search(shape))


def _pieces(length: int) -> Iterator[slice]:
    for start in range(0, length - _OVERLAP, _PIECE - _OVERLAP):
        yield slice(start, start + _PIECE)
