"""An estimator in a process of its own, since compiled code may abort where it loses track."""

import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Protocol

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.system.child import start_child

_EXIT_S = 3.0
Pose = tuple[int, Array]  # the instant, and `T_origin_lidar`


class Odometry(Protocol):
    def register(self, stamp_ns: int, points: Array) -> Pose | None: ...


class EstimatorProcess:
    """Works on one sweep at a time, while its caller reads the next."""

    def __init__(self, make: Callable[[], Odometry], log: Path) -> None:
        """`make` is pickled. What the estimator prints goes into `log`."""
        self._pipe, theirs = Pipe()
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        with theirs, log.open("wb") as output:
            self._child = start_child(
                command, signal.SIGKILL, pass_fds=[theirs.fileno()], stdout=output, stderr=output
            )
        self._send(make)

    def submit(self, stamp_ns: int, points: Array) -> None:
        self._send((stamp_ns, points))

    def answer(self) -> Pose | str | None:
        """Waits for the submitted sweep's pose. None if it was refused, or why the run is over."""
        try:
            answer: Pose | str | None = self._pipe.recv()
        except (EOFError, ConnectionError):
            status = self._child.wait()
            how = signal.Signals(-status).name if status < 0 else f"status {status}"
            return f"its process ended with {how}"
        return answer

    def close(self) -> None:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_S)  # so that it writes out its log
        self._child.kill()
        self._child.wait()

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `answer` tells why
            self._pipe.send(message)


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        make, odometry = pipe.recv(), None
        while True:
            sweep = pipe.recv()
            try:
                odometry = odometry or make()
                answer = odometry.register(*sweep)
            except Exception as error:  # whatever its compiled code throws
                answer = " ".join(str(error).split()) or type(error).__name__
            pipe.send(answer)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
