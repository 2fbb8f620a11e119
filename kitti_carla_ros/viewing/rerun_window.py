"""Runs Rerun's viewer on a file: on loopback only, and without its usage reports."""

import ctypes
import os
import signal
import threading
from importlib.resources import files
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.child import start_child

_DISPLAY_TIMEOUT_S = 10.0
_OR_SAVE = "write a file with --save drive.rrd, and open it elsewhere with `rerun drive.rrd`."


def require_display() -> None:
    """Refuses a missing or dead X display. The viewer would wait for ever on a silent one."""
    if os.environ.get("WAYLAND_DISPLAY"):  # which the viewer prefers
        return
    if not (display := os.environ.get("DISPLAY")):
        raise KittiCarlaError(f"there is no display; {_OR_SAVE}")
    if not _x_server_answers():
        raise KittiCarlaError(
            f"the display {display} does not answer, or refuses this user. Set DISPLAY to your "
            f"desktop's, or {_OR_SAVE}"
        )


def show_in_window(recording: Path) -> None:
    """Shows an .rrd file, and returns when the user closes the window."""
    # The program itself: the `rerun` command is a wrapper, which would leave it behind if killed.
    viewer = os.environ.get("RERUN_CLI_PATH") or str(files("rerun_cli") / "rerun")
    # Without `auto`, it would hand the file to any viewer that is already open, and exit.
    command = [viewer, "--bind", "127.0.0.1", "--port", "auto", str(recording)]
    # CI is the one switch for Rerun's analytics that is not stored in the user's settings.
    environment = {"RUST_LOG": "warn"} | dict(os.environ) | {"CI": "1"}
    with start_child(command, signal.SIGKILL, env=environment) as process:
        try:
            status = process.wait()
        finally:
            process.kill()
    if status:
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        raise KittiCarlaError(
            f"Rerun's viewer ended with {cause}; any message of its own is above. It needs a "
            f"display and a Vulkan driver (sudo apt install mesa-vulkan-drivers). Or {_OR_SAVE}"
        )


def _x_server_answers() -> bool:
    try:
        xcb = ctypes.CDLL("libxcb.so.1")
    except OSError:
        raise KittiCarlaError(
            f"a window needs X11's libraries (sudo apt install libx11-xcb1). Or {_OR_SAVE}"
        ) from None
    xcb.xcb_connect.restype = ctypes.c_void_p
    answered = threading.Event()

    def connect() -> None:
        connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
        if not xcb.xcb_connection_has_error(connection):
            answered.set()
        xcb.xcb_disconnect(connection)

    # On a thread, because xcb has no timeout.
    probe = threading.Thread(target=connect, daemon=True)
    probe.start()
    probe.join(_DISPLAY_TIMEOUT_S)
    return answered.is_set()
