"""Arguments and node lists, shared by the launch files and their `kitti-carla` twins."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.layouts import LAYOUTS
from kitti_carla_ros.settings.drive import Settings, load_settings, require_memory
from kitti_carla_ros.system.config_files import config_files
from kitti_carla_ros.system.extras import require

Values = Mapping[str, str]
INTERRUPTED = 130
HANDED_SETTINGS = "validated_settings"  # a parameter that only our launchers set
_DEFAULTS = Settings()
_ON, _OFF = ("true", "1", "yes", "on"), ("false", "0", "no", "off", "")


@dataclass(frozen=True)
class Argument:
    help: str
    default: str = ""  # empty leaves a setting to the settings file
    metavar: str = ""  # empty for a switch
    repeats: bool = False  # as a flag; its values are then a line each


@dataclass(frozen=True)
class NodeSpec:
    """A run lasts as long as its main nodes. A viewer alone may fail without ending it."""

    name: str  # of the executable, and of its module in `nodes`
    parameters: Values = field(default_factory=dict)
    role: Literal["main", "side", "viewer"] = "main"


@dataclass(frozen=True)
class LaunchSpec:
    """One way to run the nodes."""

    arguments: Mapping[str, Argument]
    nodes: Callable[[Values], list[NodeSpec]]
    rviz_file: str  # in the package's rviz/


def _setting(name: str, meaning: str, metavar: str = "N") -> Argument:
    return Argument(f"{meaning} (default: {getattr(_DEFAULTS, name)})", metavar=metavar)


# Each of these overrides the setting of its name.
DRIVE_SETTINGS = {
    "frames": _setting("frames", "KITTI frames, one a sweep"),
    "seed": _setting("seed", "seed of the traffic"),
    "route_seed": Argument("seed of the route (default: the seed; for a loop, 0)", metavar="N"),
    "noise_seed": Argument("seed of the sensors' noise (default: the seed)", metavar="N"),
    "town": Argument("a map's name or an OpenDRIVE file (default: the server's)", "", "NAME|FILE"),
    "weather": _setting("weather", "a preset, parameters or both", "WetNoon,fog_density=40"),
    "vehicles": _setting("vehicles", "cars, vans, trucks and motorcycles"),
    "cyclists": _setting("cyclists", "cyclists"),
    "pedestrians": _setting("pedestrians", "pedestrians"),
    "spawn_point": _setting("spawn_point", "where the ego starts"),
    "route": Argument("a loop, or a route file (default: random turns)", metavar="loop|FILE"),
    "route_length_m": _setting("route_length_m", "roughly how long the loop is", "M"),
    "stand_s": _setting("stand_s", "seconds for which the ego stands at the start", "S"),
    "control": _setting("control", "topic lets cmd_vel drive the ego", "auto|topic"),
    "attach": Argument("record in the server's world as it stands"),
    "ego_role": _setting("ego_role", "with attach, the role or id of the vehicle", "NAME|ID"),
    "wipe": Argument("load the world even if that removes another client's actors"),
    "carla": _setting("carla", "which server to use", "auto|embedded|HOST[:PORT]"),
}
EXPORT_SETTINGS = {
    "layouts": Argument(
        f"from {', '.join(LAYOUTS)}; all of KITTI's; none (default: odometry)", "", "A,B"
    ),
    "sequence": _setting("sequence", "the sequence's number", "NN"),
}
# The same for the group `live`.
LIVE_SETTINGS = {
    "real_time_factor": Argument("1 is real time (default: 0, as fast as possible)", "", "X"),
    "publish_tf": Argument(
        "put the truth on /tf (default: true, unless a run waits for or scores your estimator)",
        metavar="true|false",
    ),
    "lockstep_topic": Argument(
        "wait for this Odometry topic, or cmd_vel, to answer each sweep", "", "TOPIC"
    ),
}
BAG_SETTINGS = {"drop_bag": Argument("delete the bag if the layouts hold every sensor", "false")}
CONFIG = {
    "config": Argument(
        "settings files, applied in order; shipped ones by name, as in kitti_car,quick",
        metavar="FILE",
        repeats=True,
    )
}
VIEWING = {
    "namespace": Argument("of the nodes and their topics (default: /kitti)", "/kitti", "NAME"),
    "rviz": Argument("open RViz", "false"),
    "foxglove": Argument("serve the topics to Foxglove", "false"),
    "foxglove_address": Argument(
        "where Foxglove connects (default: 127.0.0.1:8765)", "127.0.0.1:8765", "HOST:PORT"
    ),
    "detector": Argument("run the 3D detector on the sweeps", "false"),
    "model": Argument(
        "the detector's ONNX file, or kitti (default: the shipped one)", metavar="FILE"
    ),
    "provider": Argument("what the detector runs on (default: cpu)", "cpu", "cpu|cuda|tensorrt"),
}


def is_on(name: str, value: str) -> bool:
    if (word := value.strip().lower()) not in (*_ON, *_OFF):
        raise KittiCarlaError(f"{name} is {value!r}; write true or false.")
    return word in _ON


def settings_of(values: Values, others: Mapping[str, object] | None = None) -> Settings:
    """The files in `config`, then `others`, then the arguments in `values`."""
    changes: dict[str, object] = {
        name: values[name] for name in (*DRIVE_SETTINGS, *EXPORT_SETTINGS) if values.get(name)
    }
    if live := {name: values[name] for name in LIVE_SETTINGS if values.get(name)}:
        changes["live"] = live
    if is_on("drop_bag", values.get("drop_bag", "")):
        changes["bag"] = {"keep": False}
    return load_settings(*config_files(values.get("config", "").split("\n")), others, changes)


def drive_parameters(values: Values, estimator: bool | None = None) -> dict[str, str]:
    """What every node of one drive is told. By `run` they know each other from another drive's.

    The settings are read and validated here, once: a file may change, and a pipe is empty after.
    `estimator` is whether one of the user's takes part; by default, whether lock-step names one.
    """
    settings = settings_of(values)
    require_memory(settings)
    live = settings.live
    if estimator is None:
        estimator = live.lockstep_topic.rpartition("/")[2] not in ("", "cmd_vel")
    # It may take odom to base_link as its prior, or publish that link itself.
    if estimator and "publish_tf" not in live.model_fields_set:
        live = live.model_copy(update={"publish_tf": False})
        settings = settings.model_copy(update={"live": live})
    return {HANDED_SETTINGS: settings.model_dump_json(), "run": uuid.uuid4().hex}


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise KittiCarlaError(
            f"foxglove_address is {address!r}; write it as HOST:PORT, such as 127.0.0.1:8765."
        )
    return host, int(port)


def viewer_nodes(values: Values) -> list[NodeSpec]:
    nodes = []
    if is_on("detector", values["detector"]):
        require("detect", "onnxruntime")
        nodes.append(NodeSpec("detector", {k: values[k] for k in ("model", "provider")}, "side"))
    if is_on("foxglove", values["foxglove"]):
        # A viewer's failure does not end a run, so what can be known now is refused now.
        host_and_port(values["foxglove_address"])
        require("foxglove", "foxglove")
        nodes.append(NodeSpec("foxglove", {"address": values["foxglove_address"]}, "viewer"))
    return nodes


def _record_nodes(values: Values) -> list[NodeSpec]:
    shared = drive_parameters(values)
    return [
        NodeSpec("bridge", shared),
        NodeSpec("accumulator", {"run": shared["run"]}),
        NodeSpec("recorder", shared | {"out": values["out"]}),
        *viewer_nodes(values),
    ]


RECORD = LaunchSpec(
    {
        "out": Argument("a new or empty folder (default: out/DATE_TIME)", metavar="DIR"),
        **DRIVE_SETTINGS,
        **EXPORT_SETTINGS,
        **BAG_SETTINGS,
        **LIVE_SETTINGS,
        **CONFIG,
        **VIEWING,
    },
    _record_nodes,
    "record.rviz",
)


def overall_status(statuses: list[int]) -> int:
    """A failure outweighs an interruption, which it may have caused."""
    return 1 if set(statuses) - {0, INTERRUPTED} else max(statuses, default=0)
