"""The plans that record nothing: stream, replay and odometry."""

from collections.abc import Sequence

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.estimators.kiss_odometry import DESKEW_MODES
from kitti_carla_ros.ros.launching.specs import (
    CONFIG,
    DRIVE_SETTINGS,
    LIVE_SETTINGS,
    VIEWING,
    Argument,
    LaunchSpec,
    NodeSpec,
    Values,
    drive_parameters,
    is_on,
    viewer_nodes,
)
from kitti_carla_ros.system.extras import require

KISS_TOPIC = "kiss/odometry"
# How far through a sweep, after the estimate's stamp, its pose really lies.
POSE_AT = {"stamp": 0.0, "middle": 0.5, "end": 1.0}
_ENDLESS_DRIVE = DRIVE_SETTINGS | {
    "frames": Argument("stop after this many sweeps (default: at Ctrl-C)", metavar="N")
}


def one_of(name: str, value: str, choices: Sequence[str]) -> str:
    """The first choice is the default."""
    if (word := value.strip().lower() or choices[0]) not in choices:
        raise KittiCarlaError(f"{name} is {value!r}; choose from {', '.join(choices)}.")
    return word


def deskew_mode(value: str) -> str:
    """By default the estimator de-skews, so that the truth does not reach it unasked."""
    return one_of("deskew", value.strip() or "own", DESKEW_MODES)


def _source_nodes(values: Values, consumers: str, estimator: bool | None = None) -> list[NodeSpec]:
    """The bridge, or the player if there is a bag, and then the accumulator."""
    shared = drive_parameters(values, estimator) | {"consumers": consumers}
    if values.get("bag"):
        source = NodeSpec("replay", shared | {"bag": values["bag"]})
    else:
        source = NodeSpec("bridge", shared | {"endless": str(not values["frames"]).lower()})
    return [source, NodeSpec("accumulator", {"run": shared["run"]})]


def _stream_nodes(values: Values) -> list[NodeSpec]:
    return [*_source_nodes(values, "accumulator"), *viewer_nodes(values)]


def _replay_nodes(values: Values) -> list[NodeSpec]:
    if not values["bag"]:
        return [NodeSpec("accumulator"), *viewer_nodes(values)]
    return _stream_nodes(values)


def _odometry_nodes(values: Values) -> list[NodeSpec]:
    theirs = values["estimate"].strip()
    if values["bag"]:
        _refuse(
            values, [*DRIVE_SETTINGS, *CONFIG], "describes a new drive, and `bag` plays an old one"
        )
    if theirs:
        _refuse(values, ["deskew"], "is for our KISS-ICP node, which `estimate` replaces")
    else:
        _refuse(values, ["pose_at", "body_frame"], "describes the topic named by `estimate`")
        require("odometry", "kiss_icp")
    deskew = deskew_mode(values["deskew"])
    one_of("pose_at", values["pose_at"], tuple(POSE_AT))
    topic = theirs or KISS_TOPIC
    paced = {**values, "lockstep_topic": topic if is_on("lockstep", values["lockstep"]) else ""}
    # Our KISS-ICP node reads no TF. Someone else's estimator may.
    source, accumulator = _source_nodes(paced, "accumulator,scorer", estimator=bool(theirs))
    scoring = {name: values[name] for name in ("out", "pose_at", "body_frame")}
    scoring["deskew"] = "" if theirs else deskew
    return [
        source,
        accumulator,
        NodeSpec("scorer", {**scoring, "estimate": topic, "run": source.parameters["run"]}),
        *([] if theirs else [NodeSpec("kiss_icp", {"deskew": deskew}, "side")]),
        *viewer_nodes(values),
    ]


def _refuse(values: Values, names: Sequence[str], why: str) -> None:
    if given := [name for name in names if values[name]]:
        raise KittiCarlaError(f"`{given[0]}` {why}; leave it out.")


STREAM = LaunchSpec(
    {**_ENDLESS_DRIVE, **LIVE_SETTINGS, **CONFIG, **VIEWING}, _stream_nodes, "record.rviz"
)

REPLAY = LaunchSpec(
    {
        "bag": Argument("a recording or its bag (default: wait for `ros2 bag play`)", "", "BAG"),
        **LIVE_SETTINGS,
        "real_time_factor": Argument("0 is as fast as possible (default: 1)", "1", "X"),
        **VIEWING,
    },
    _replay_nodes,
    "record.rviz",
)

ODOMETRY = LaunchSpec(
    {
        "out": Argument("a new or empty folder (default: out/odometry_DATE_TIME)", metavar="DIR"),
        "bag": Argument("play this recording instead of driving", metavar="BAG"),
        "deskew": Argument(
            "KISS-ICP's sweeps: de-skewed by itself, by the truth (an upper bound), or not "
            "(default: own)",
            metavar="|".join(DESKEW_MODES),
        ),
        "estimate": Argument("score this Odometry topic, and start no KISS-ICP", metavar="TOPIC"),
        "pose_at": Argument(
            "the instant that its poses mean: the stamp, or the middle or end of the sweep that "
            "starts there (default: stamp)",
            metavar="|".join(POSE_AT),
        ),
        "body_frame": Argument("the frame that they mean (default: their child frame)", "", "NAME"),
        "lockstep": Argument("wait for each sweep's pose (default: true)", "true", "true|false"),
        **_ENDLESS_DRIVE,
        **{name: LIVE_SETTINGS[name] for name in ("real_time_factor", "publish_tf")},
        **CONFIG,
        **VIEWING,
    },
    _odometry_nodes,
    "odometry.rviz",
)
