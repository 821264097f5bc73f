"""Python's tracebacks, which many ranks print into one log at once."""

import re
from dataclasses import dataclass

from detectors.joblogs.clues import Clue
from detectors.joblogs.rules import Rule

_HEADER = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r'( *)File ".*", line \d+(, in |$)')
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct")
_NOT_FATAL = re.compile(r"Exception (ignored|in thread)|--- Logging error|Error in atexit")
_LOGGED_AS_WARNING = re.compile(r'\bW\d{3,4} |\bWARNING\b|"level": ?"warn')
_CLASS = re.compile(r"(\w+\.)*[A-Z]\w*[a-z]\w*(: |$)")


@dataclass
class Traceback:
    """What one rank is in the middle of printing."""

    open: bool = False
    fatal: bool = True
    chained: bool = False
    frame: str = ""
    """The innermost so far."""
    raised: Clue | None = None
    """What the last one ended with."""
    _source_indent: str = ""

    def absorbs(self, line: str, message: str) -> bool:
        """Whether the line is only scaffolding or source code, which can mention anything."""
        if frame := _FRAME.match(message):
            self.open, self.frame, self._source_indent = True, line, f"{frame[1]}  "
        elif _HEADER.search(message):
            self.open, self.frame = True, ""
            self.fatal = self.fatal and not _LOGGED_AS_WARNING.search(line)
        elif _CHAINED.match(message):
            self.chained = True
            self.fatal = not (self.raised and self.raised.warning)
        elif _NOT_FATAL.search(message):
            self.fatal = False
        else:
            return self.open and bool(self.frame) and message.startswith(self._source_indent)
        return True

    def ends_with(self, message: str) -> bool:
        """Not every exception has Error in its name."""
        found = _CLASS.match(message) if self.open and self.frame else None
        return bool(found and found[1])

    def is_survived(self, rule: Rule) -> bool:
        """Threads that die together mix their tracebacks, which leaves the last line on its own."""
        last = None if self.open else self.raised
        return not self.fatal or bool(last and last.warning and last.rule is rule)

    def close(self, raised: Clue | None) -> None:
        self.open = self.chained = False
        self.fatal, self.frame, self.raised = True, "", raised
