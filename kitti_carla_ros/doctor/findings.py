"""What a test of the set-up found."""

import textwrap
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    """A note is worth knowing; a problem stops a run, or costs data."""

    level: Literal["ok", "note", "PROBLEM"]
    subject: str
    text: str
    cure: str = ""

    def __str__(self) -> str:
        head = f"{self.level:<8}{self.subject:<16}"
        # Cures are not wrapped, so that their commands can be copied.
        lines = [*textwrap.wrap(self.text, 100 - len(head)), *filter(None, [self.cure])]
        return head + f"\n{' ' * len(head)}".join(lines)
