"""A clock for timeouts, which does not count the time that this process was suspended.

After Ctrl-Z or a scheduler's pause, every wait on the ordinary clock would have run out at once.
"""

import functools
import math
import threading
import time

_BEAT_S, _LONGEST_BEAT_S = 0.25, 2.0
# DDS gives up on peers that were silent, and takes this long at most to find them again.
_REDISCOVERY_S = 20.0


class _AwakeClock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_s = time.monotonic()
        self._suspended_s = 0.0
        self.resumed_at = -math.inf
        threading.Thread(target=self._beat, daemon=True).start()

    def now(self) -> float:
        with self._lock:
            last_s, self._last_s = self._last_s, time.monotonic()
            if self._last_s - last_s > _LONGEST_BEAT_S:
                self._suspended_s += self._last_s - last_s - _BEAT_S
                self.resumed_at = self._last_s - self._suspended_s
            return self._last_s - self._suspended_s

    def _beat(self) -> None:
        while True:
            time.sleep(_BEAT_S)
            self.now()


_awake_clock = functools.cache(_AwakeClock)


def awake_s() -> float:
    """Seconds as by `time.monotonic`, less any time that this process was suspended."""
    return _awake_clock().now()


def just_resumed() -> bool:
    """Whether a peer may be missing only because this process was suspended a moment ago."""
    return awake_s() < _awake_clock().resumed_at + _REDISCOVERY_S
