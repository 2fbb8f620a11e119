"""What the checks found."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kitti_carla_ros.core.errors import KittiCarlaError

Level = Literal["fault", "warning", "passed", "skipped"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class Finding:
    level: Level
    check: str
    text: str  # starts with the file, where one is to blame
    repeats: int = 0

    @property
    def message(self) -> str:
        return self.text + (f" ({self.repeats:,} more like it)" if self.repeats else "")


class Log:
    """The findings on one sequence. Those that differ only in their numbers are counted as one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._check = self._cure = ""
        self._findings: dict[tuple[str, ...], Finding] = {}

    @contextmanager
    def checking(self, check: str, cure: str = "") -> Iterator[None]:
        """A file that cannot be read is a fault, and ends only the block.

        `cure` is added to each fault in the block.
        """
        outer = self._check, self._cure
        self._check, self._cure = check, cure
        try:
            yield
        except KittiCarlaError as error:
            self._add("fault", str(error))
        except FileNotFoundError as error:
            self._add("fault", f"{error.filename}: is missing.")
        except OSError as error:
            self._add("fault", f"{error.filename}: cannot be read ({error.strerror}).")
        finally:
            self._check, self._cure = outer

    def fault(self, path: Path, text: str) -> None:
        self._add("fault", f"{path}: {text}", path.parent.name)

    def warn(self, path: Path, text: str) -> None:
        self._add("warning", f"{path}: {text}", path.parent.name)

    def passed(self, text: str) -> None:
        """Ignored where this check has found a fault."""
        if not self.failed(self._check):
            self._add("passed", text)

    def skipped(self, why: str) -> None:
        self._add("skipped", why)

    def failed(self, check: str) -> bool:
        return any(f.check == check and f.level == "fault" for f in self._findings.values())

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    @property
    def problems(self) -> list[Finding]:
        return [f for level in ("fault", "warning") for f in self.findings if f.level == level]

    def count(self, level: Level) -> int:
        return sum(finding.level == level for finding in self.findings)

    @property
    def summary(self) -> str:
        parts = [counted(self.count(k), k) for k in ("fault", "warning") if self.count(k)]
        parts.append(f"{counted(self.count('passed'), 'check')} passed")
        if skipped := [f.check for f in self.findings if f.level == "skipped"]:
            parts.append(f"not checked: {', '.join(skipped)}")
        return ", ".join(parts)

    def _add(self, level: Level, text: str, folder: str = "") -> None:
        text += f" {self._cure}" if self._cure and level == "fault" else ""
        key = (level, self._check, folder, re.sub(r"found .*|[-\d.]+", "", text))
        if key in self._findings:
            self._findings[key].repeats += 1
        else:
            self._findings[key] = Finding(level, self._check, text)
