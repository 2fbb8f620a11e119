"""Which server to use, and starting the embedded one."""

import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.names import TOWNS
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.child import start_child
from kitti_carla_ros.system.stopping import STOP_SIGNALS
from kitti_carla_ros.system.yaml_models import suggestion

DEFAULT_PORT = 2000
MAX_OPENDRIVE_BYTES = 100_000_000


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    private: bool = False  # our own embedded server, which nobody else knows of

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def answers(self) -> bool:
        try:
            socket.create_connection((self.host, self.port), timeout=3).close()
        except (OSError, UnicodeError):
            return False
        return True


def parse_address(text: str) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and not parts.path:
            return Address(parts.hostname, parts.port or DEFAULT_PORT)
    except ValueError:
        pass
    raise KittiCarlaError(f"carla must be auto, embedded, HOST or HOST:PORT; found {text!r}.")


def read_opendrive(town: str) -> str | None:
    """The text of the town's file, or None if `town` is a map's name."""
    if not town.lower().endswith(".xodr"):
        return None
    path = Path(town).expanduser()
    try:
        if path.stat().st_size > MAX_OPENDRIVE_BYTES:
            raise KittiCarlaError(f"{path} is over the 100 MB limit for a town; use a part of it.")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise KittiCarlaError(f"cannot read the town {path} ({error}); check the file.") from None
    if "</OpenDRIVE>" not in text:
        raise KittiCarlaError(f"{path} is not a whole OpenDRIVE file; export it again.")
    return text


def choose_server(settings: Settings) -> Address | None:
    """The server to use, where None stands for the embedded one.

    An address or a CARLA map's name never falls back.
    """
    choice, town = settings.carla.lower(), settings.town
    embedded_town = town.lower() in TOWNS
    carla_map = bool(town) and not embedded_town and read_opendrive(town) is None
    if choice == "embedded" and carla_map:
        raise KittiCarlaError(
            f"the embedded server has no town {town!r}. {suggestion(town, TOWNS)} "
            "CARLA's own maps need a real server, or their .xodr file."
        )
    if settings.attach and choice == "embedded":
        raise KittiCarlaError(
            "a new embedded server has no world to attach to. Start one with `kitti-carla sim`, "
            "and give its HOST:PORT as carla."
        )
    if choice == "embedded" or (choice == "auto" and embedded_town):
        return None
    address = parse_address("localhost" if choice == "auto" else settings.carla)
    if address.answers():
        return address
    if choice == "auto" and not carla_map and not settings.attach:
        return None
    raise KittiCarlaError(
        f"no CARLA server answers at {address}"
        + (f", and the map {town!r} needs one" if choice == "auto" and town else "")
        + ". Start it (./CarlaUE4.sh), give its HOST:PORT as carla, or set carla to embedded "
        f"and the town to a .xodr file or one of {', '.join(TOWNS)}."
    )


@contextmanager
def embedded_server(options: Sequence[str] = ()) -> Iterator[Address]:
    command = [sys.executable, "-m", "kitti_carla_ros", "sim", "--port", "0", *options]
    # A job scheduler signals every process, and the bridge needs the server until it has left.
    process = start_child(
        command, signal.SIGKILL, ignoring=STOP_SIGNALS, stdout=subprocess.PIPE, text=True
    )
    with process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline()
            if not line:
                raise KittiCarlaError("the embedded server did not start; its error is above.")
            yield Address("127.0.0.1", int(line.rsplit(":", 1)[1]), private=True)
        finally:
            process.kill()
