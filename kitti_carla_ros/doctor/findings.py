"""The result of one of the doctor's tests."""

import textwrap
from dataclasses import dataclass
from typing import Literal

REPORT_IT = "Please send this report to kitti_carla's bug tracker."


@dataclass(frozen=True)
class Diagnosis:
    """One line of the report. A note is for information; a problem stops a run, or loses data."""

    level: Literal["ok", "note", "PROBLEM"]
    subject: str
    text: str
    cure: str = ""

    def __str__(self) -> str:
        head = f"{self.level:<8}{self.subject:<16}"
        # Cures are not wrapped, so that their commands can be copied.
        lines = [*textwrap.wrap(self.text, 100 - len(head)), *filter(None, [self.cure])]
        return head + f"\n{' ' * len(head)}".join(lines)


def judged(holds: bool, subject: str, text: str) -> Diagnosis:
    """The result of a test of what kitti_carla assumes, whose failure the user cannot cure."""
    return (
        Diagnosis("ok", subject, text) if holds else Diagnosis("PROBLEM", subject, text, REPORT_IT)
    )
