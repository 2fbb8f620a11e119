"""Has the server draw the spectator's view on one tick of each sweep, and not on all.

Never drawing it would be simpler, but then cameras are reported to grow steadily slower until it
is drawn again. The client's `apply_settings` ticks the world, so this calls the server itself.
"""

from contextlib import closing, suppress

from kitti_carla_ros.simulator.rpc import Rpc
from kitti_carla_ros.simulator.server import Address

_WAIT_FOR_ANSWER = [False]  # the first argument of each call to a server
_LAST_ANSWER_S = 2.0
_NO_RENDERING_MODE = 1  # its place among the world's settings


class Spectator:
    """Each method but `close` waits for the server without end, and may raise OSError."""

    def __init__(self, address: Address, ticks_per_sweep: int) -> None:
        self._server, self._period = Rpc(address.host, address.port, None), ticks_per_sweep
        ((_, self._settings),) = self._server.call(("get_episode_settings", _WAIT_FOR_ANSWER))
        self._unanswered = False

    def is_due(self, frame: int) -> bool:
        """Whether `before` must be called before that frame is asked for."""
        return self._unanswered or (frame % self._period != 0) != self._settings[_NO_RENDERING_MODE]

    def before(self, frame: int) -> None:
        # Only now, a tick later, so that the server is not left waiting. If that tick has
        # overtaken the change, the view is merely drawn a tick late.
        if self._unanswered:
            self._server.result()
            self._unanswered = False
        if (resting := frame % self._period != 0) != self._settings[_NO_RENDERING_MODE]:
            self._settings[_NO_RENDERING_MODE] = resting
            self._server.send(("set_episode_settings", _WAIT_FOR_ANSWER, self._settings))
            self._unanswered = True

    def close(self) -> None:
        """Waits a little for the last change, which must not follow the world's restoring."""
        with closing(self._server), suppress(OSError):
            if self._unanswered:
                self._server.socket.settimeout(_LAST_ANSWER_S)
                self._server.result()
