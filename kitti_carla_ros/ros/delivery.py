"""Whether a best-effort subscriber on this machine can be expected to get every sweep.

A sweep travels as dozens of packets, and best effort loses it if one of them finds a buffer full.
The buffers are measured on this process's own node, so the answer holds for any profile.
"""

import contextlib
import os
import re
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from kitti_carla_ros.ros.fastdds_profile import SHARED_MEMORY

_LEAST_ADVISED_BYTES = 16 << 20
_ROOMY_BYTES = 256 << 20
# Fast DDS holds this lock file open beside each segment that it owns.
_SEGMENT_LOCK = re.compile(rf"({SHARED_MEMORY}/fast(?:rtps|dds)_[0-9a-f]+)_el")


@dataclass(frozen=True)
class Buffers:
    middleware: str
    segment_bytes: int  # of Fast DDS's shared memory; 0 where it uses none
    socket_bytes: int  # of the largest UDP receive buffer

    @classmethod
    def of_this_process(cls, middleware: str) -> "Buffers":
        """Measures this process's buffers. Call it once a node exists."""
        segments, sockets = [0], [0]
        for descriptor in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):  # closed since it was listed
                target = os.readlink(descriptor)
                if lock := _SEGMENT_LOCK.fullmatch(target):
                    segments.append(Path(lock[1]).stat().st_size)
                elif target.startswith("socket:"):
                    with socket.socket(fileno=os.dup(int(descriptor.name))) as copy:
                        if copy.type == socket.SOCK_DGRAM and copy.family != socket.AF_UNIX:
                            sockets.append(copy.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF))
        return cls(middleware, max(segments), max(sockets))

    def risk(self, sweep_bytes: int) -> str:
        """Why such sweeps may be lost, and the cure. Empty if the buffers hold them."""
        if "zenoh" in self.middleware:
            return (
                "Zenoh drops large messages under load. "
                "Set RMW_IMPLEMENTATION=rmw_fastrtps_cpp for all nodes."
            )
        needed = needed_bytes(sweep_bytes)
        if (self.segment_bytes or self.socket_bytes) >= needed:
            return ""
        need = f"sweeps of {sweep_bytes / 1e6:.1f} MB need {needed / 1e6:.0f} MB"
        if self.segment_bytes:
            size = f"Fast DDS's shared-memory segment has {self.segment_bytes / 1e6:.1f} MB"
            return f"{size}, and {need}. {shared_memory_cure() or _profile_cure(needed)}"
        size = f"Messages go by UDP, whose receive buffers have {self.socket_bytes / 1e6:.1f} MB"
        other = "" if "fastrtps" in self.middleware else " Or use rmw_fastrtps_cpp for all nodes."
        return f"{size}, and {need}. {socket_cure(needed)}{other}"


def needed_bytes(sweep_bytes: int) -> int:
    """The buffer for lock-step's two sweeps in flight, each both raw and de-skewed."""
    return 4 * sweep_bytes


def shared_memory_cure() -> str:
    """How to make room in /dev/shm. Empty if it has room for full-size segments."""
    total, _, free = shutil.disk_usage(SHARED_MEMORY)
    if total < _ROOMY_BYTES:
        return f"Enlarge {SHARED_MEMORY}; in Docker, with `--shm-size 1g`."
    if free < _ROOMY_BYTES:
        return f"Free {SHARED_MEMORY}; `fastdds shm clean` removes what killed nodes left there."
    return ""


def socket_cure(needed: int) -> str:
    # Fast DDS keeps the kernel's default size, and Cyclone DDS keeps it unless it is too small.
    size = max(needed, _LEAST_ADVISED_BYTES)
    return (
        f"Run `sudo sysctl -w net.core.rmem_default={size} net.core.rmem_max={size}` "
        "(on the host, for a container), then restart the subscriber."
    )


def _profile_cure(needed: int) -> str:
    return (
        f"In your Fast DDS profile, give the SHM transport a segment_size of {needed} or "
        "more, and correct any error that Fast DDS printed about it."
    )
