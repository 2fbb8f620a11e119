"""Decides which server records which drive, and whether a failure is the drive's or the server's.

A failure alone does not tell. It is the drive's once that server has recorded another drive, or
once no other server is left to try. It is the server's once another has recorded that drive.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.servers import EMBEDDED
from kitti_carla_ros.system.progress import time_left

log = logging.getLogger(__name__)

_FAILURES_TO_RETIRE = 2
_CRASHES_TO_GIVE_UP = 2  # or a drive that brings servers down would go on to all of them


class Rota:
    def __init__(
        self, drives: Sequence[DriveSpec], servers: Mapping[str, Sequence[str]], retries: int
    ) -> None:
        """`servers` names those that have each town."""
        self.recorded: set[str] = set()
        self._drives, self._servers, self._retries = drives, servers, retries
        self._running: dict[str, str] = {}  # each drive's server
        self._retired: set[str] = set()
        self._failures: dict[str, Counter[str]] = defaultdict(Counter)  # of a drive, by server
        # For each server, the drives that it has failed since it last recorded one.
        self._streaks: dict[str, Counter[str]] = defaultdict(Counter)
        self._crashes: Counter[str] = Counter()  # servers lost just after they failed that drive
        self._errors: dict[str, str] = {}
        self._began_s = time.monotonic()

    def assign(self) -> list[tuple[DriveSpec, str]]:
        """Leases the free servers, and returns the attempts to start."""
        attempts, busy = [], set(self._running.values()) - {EMBEDDED}
        for drive in self._drives:
            if drive.name in self.recorded or drive.name in self._running:
                continue
            if server := next((s for s in self._next_servers(drive) if s not in busy), None):
                self._running[drive.name] = server
                busy |= {server} - {EMBEDDED}
                attempts.append((drive, server))
        return attempts

    def succeeded(self, drive: DriveSpec) -> None:
        self.recorded.add(drive.name)
        self._streaks.pop(self._running.pop(drive.name), None)
        done, total = len(self.recorded), len(self._drives)
        left = f", {time_left(time.monotonic() - self._began_s, done, total)} left at this rate" * (
            done < total
        )
        log.info("Recorded %s: %d of %d%s.", drive, done, total, left)
        for server, streak in self._streaks.items():
            if len(own := sorted(streak.keys() & self.recorded)) >= _FAILURES_TO_RETIRE:
                names = " and ".join(own)
                self._retire(server, f"it failed drives {names}, which others then recorded.")

    def failed(self, drive: DriveSpec, error: str) -> None:
        server = self._running.pop(drive.name)
        self._failures[drive.name][server] += 1
        self._streaks[server][drive.name] += 1
        self._errors[drive.name] = error
        fate = "Will retry" if self._next_servers(drive) else "Giving up"
        log.warning("%s %s%s: %s", fate, drive, f" after {server}" * (server != EMBEDDED), error)

    def lost_server(self, drive: DriveSpec, why: str) -> None:
        """The drive's server failed its test, so the drive did not start."""
        self._retire(server := self._running.pop(drive.name), why)
        if len(streak := self._streaks[server]) == 1:
            self._crashes.update(streak.keys())

    def problems(self) -> list[str]:
        """Why each missing drive is missing, once nothing runs or can be assigned."""
        lines = []
        for drive in (drive for drive in self._drives if drive.name not in self.recorded):
            servers, error = self._servers[drive.settings.town], self._errors.get(drive.name)
            if self._retired.issuperset(servers):
                last = f" Its last error: {error}" if error else ""
                error = f"no server is left of {', '.join(servers)}; restart them.{last}"
            lines.append(f"{drive}: {error}")
        return lines

    def _next_servers(self, drive: DriveSpec) -> list[str]:
        """The servers on which the drive has failed least. Empty if it is given up."""
        if self._crashes[drive.name] >= _CRASHES_TO_GIVE_UP:
            return []
        failures = self._failures[drive.name]
        counts = {s: failures[s] for s in self._servers[drive.settings.town]}
        counts = {server: n for server, n in counts.items() if server not in self._retired}
        least, spent = min(counts.values(), default=0), sum(counts.values())
        if not least:
            spent -= sum(self._streaks[server][drive.name] for server in counts)
        return [s for s, n in counts.items() if n == least] if spent <= self._retries else []

    def _retire(self, server: str, why: str) -> None:
        if server not in self._retired:
            self._retired.add(server)
            log.warning("Going on without the server %s: %s", server, why)
