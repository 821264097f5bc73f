"""The rules that give a line its meaning. The built-in ones are the YAML files beside this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import yaml

from detectors.causes import Cause, Retry
from detectors.joblogs.settings import LogRule

_FILES = ("harmless.yaml", "failures.yaml", "consequences.yaml")
_RETRY = {Cause.USER: Retry.NO, Cause.OOM: Retry.ONCE_AFTER_PROGRESS, Cause.NONE: Retry.NO}
# No built-in rule looks at these, so a storm of one message costs one pass over the rules.
_VARYING = re.compile(r"0x[0-9a-f]+|\d+(?:[:.]\d+)+|\d{4,}")
_RANK_TAG = re.compile(r"(rank ?|default)\d+")

CUES = re.compile(
    rb"err|fail|warn|exception|fatal|abort|kill|sig|time[ds]? ?out|memory|oom|cancel|terminat|exit"
    rb"|assert|fault|unable|cannot|can't|could ?n|no such|not |denied|refused|reset|closed|lost"
    rb"|xid|ecc|nvlink|\bnan\b|\binf\b|space|quota|stale|preempt|evict|interrupt|stop|hang|stuck"
    rb"|stall|corrupt|invalid|illegal|unreachable|no route|broken|read-only|bus|too many|alloc"
    rb"|dump|died|no devices|no cuda|exhaust|shutdown|deadlock|address already|mismatch|exceed"
)
"""A built-in rule is tried only on a line that has one of these, in lower case."""


class Role(StrEnum):
    """How much a line proves, strongest first."""

    VERDICT = "verdict"  # a failure that is often reported after the timeouts that it caused
    FAILURE = "failure"
    EXCEPTION = "exception"  # a Python exception that no other rule knows
    CRASH = "crash"  # this process died, and the line does not say why
    SYMPTOM = "symptom"  # a timeout or a signal: the failure itself, unless one came before
    FALLOUT = "fallout"  # a peer went away
    EXIT = "exit"  # a launcher reports an exit code
    HINT = "hint"


@dataclass(frozen=True)
class Rule:
    name: str
    cause: Cause
    retry: Retry
    role: Role
    summary: str
    patterns: tuple[re.Pattern[str], ...]
    unless: re.Pattern[str] | None = None
    survivable: bool = False
    """Training can go on after it."""

    def search(self, line: str) -> re.Match[str] | None:
        for pattern in self.patterns:
            if found := pattern.search(line):
                return None if self.unless and self.unless.search(line) else found
        return None


def site_rules(written: Sequence[LogRule]) -> tuple[Rule, ...]:
    return tuple(
        Rule(
            rule.name,
            rule.cause,
            rule.retry or _RETRY.get(rule.cause, Retry.YES),
            Role.FALLOUT if rule.consequence else Role.FAILURE,
            rule.summary or rule.name,
            (re.compile(rule.pattern, re.I),),
            re.compile(rule.unless, re.I) if rule.unless else None,
        )
        for rule in written
    )


@cache
def built_in_rules() -> tuple[Rule, ...]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return tuple(
        _built_in(name, row)
        for file in _FILES
        for name, row in yaml.load(files(__package__).joinpath(file).read_bytes(), loader).items()
    )


def built_in_rule(line: str) -> Rule | None:
    """The first built-in rule that matches."""
    return _first_to_match(_RANK_TAG.sub(r"\g<1>0", _VARYING.sub("0000", line)))


@lru_cache(maxsize=2048)
def _first_to_match(line: str) -> Rule | None:
    return next((rule for rule in built_in_rules() if rule.search(line)), None)


def _built_in(name: str, row: dict[str, Any]) -> Rule:
    cause = Cause(row["cause"])
    return Rule(
        name,
        cause,
        Retry(row["retry"]) if "retry" in row else _RETRY.get(cause, Retry.YES),
        Role(row.get("role", Role.FAILURE)),
        row.get("summary", ""),
        tuple(re.compile(pattern, re.I) for pattern in row["patterns"].splitlines()),
        re.compile(row["unless"], re.I) if "unless" in row else None,
        row.get("survivable", False),
    )
