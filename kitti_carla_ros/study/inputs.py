"""Opens a trial: the data as its estimators get it, and what only the scoring may know."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.convert import plan_conversion
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap, Sample, Source
from kitti_carla_ros.core.selection import WHOLE
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.estimators.choice import RKO, Estimator
from kitti_carla_ros.foreign.kitti_folder import KittiFolder, find_kitti
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.sampler import shifted
from kitti_carla_ros.recorded.ground_truth import GroundTruth, read_ground_truth
from kitti_carla_ros.recorded.records import StartRecord
from kitti_carla_ros.recorded.source import Recording, find_start, open_drive_bag
from kitti_carla_ros.settings.degradation import CLEAN, Degradation, load_degradation
from kitti_carla_ros.study.trials import Trial
from kitti_carla_ros.system.yaml_models import suggestion, validated

_NO_LAYOUTS = {"layouts": "none"}


@dataclass(frozen=True)
class Inputs:
    source: Source  # with the mounts and stamps that it states, and the true motion
    imu_rows: Callable[[str], Array]  # all of an IMU's readings, before any frame is read
    true_mounts: Mapping[str, Array]  # `T_base_lidar`
    late_ns: Mapping[str, int] = field(default_factory=dict)  # a LiDAR's stamps, after the truth
    simulated: bool = False  # so the truth's clock is known to be right
    deskewed_by_truth: bool = False

    def lidar_of(self, estimator: Estimator) -> str:
        return estimator.lidar or self.source.rig.kitti.lidar

    def imu_of(self, estimator: Estimator) -> str:
        return estimator.imu or next(iter(self.source.rig.imus))

    def require(self, estimator: Estimator) -> None:
        """Raises unless the data has what the estimator needs."""
        rig, name = self.source.rig, estimator.name
        if not rig.lidars:
            raise KittiCarlaError(
                f"{name} needs a LiDAR, and the rig has none. Score visual odometry with "
                "--estimate TOPIC, or with `kitti-carla evaluate odometry`."
            )
        if estimator.kind == RKO and not rig.imus:
            cure = "Record with one" if self.simulated else "See --imu-topic and --rig"
            raise KittiCarlaError(
                f"{name} needs an IMU with a known mount, and there is none. {cure}, or choose "
                "--estimator kiss-icp."
            )
        for kind, named, known in (
            ("LiDAR", estimator.lidar, rig.lidars),
            ("IMU", estimator.imu, rig.imus),
        ):
            if named and named not in known:
                raise KittiCarlaError(f"there is no {kind} {named}. {suggestion(named, known)}")
        if estimator.deskew == "exact" and not self.source.has_poses:
            raise KittiCarlaError(
                "--deskew exact needs poses, and there are none; choose own or none."
            )


def open_trial(trial: Trial, choices: Mapping[str, Any]) -> Inputs:
    """`choices` are `convert`'s flags."""
    if reader := find_kitti(trial.path):
        folder = KittiFolder(reader)
        source, _ = plan_conversion(folder, _NO_LAYOUTS, choices, None, trial.degrade)
        if not trial.motion:
            return _as_stated(source, trial)
        truth, first = read_ground_truth(trial.motion), next(folder.source(WHOLE).frames)
        inputs = _with_truth(source, truth, int(truth.frame_stamps_ns[0]) - first.stamp_ns)
        return replace(inputs, deskewed_by_truth=bool(reader.deskewed))
    bag = open_drive_bag(trial.path)
    found = find_start(bag)
    choices = choices if found else {**choices, "left_topic": NONE}
    source, _ = plan_conversion(bag, _NO_LAYOUTS, choices, None, trial.degrade)
    if not found or "simulator" not in source.facts:
        return _as_stated(source, trial)
    (namespace, start), faults = found, CLEAN
    if trial.degrade:
        faults = load_degradation(trial.degrade, start.rig, start.timing.sweep_ns)
    part = validated(ImportOptions, choices, "options").part
    bag = bag.around(part.span_ns(START_NS)) if part.cuts else bag
    return Inputs(
        source,
        partial(_recorded_imu, bag, namespace, start, faults),
        start.rig.geometry.lidars,
        {name: faults.of(name).offset_ns for name in start.rig.lidars},
        simulated=True,
    )


def _as_stated(source: Source, trial: Trial) -> Inputs:
    """Any source but a recording has its readings from the start, and only one set of mounts."""
    return Inputs(
        source,
        lambda imu: source.readings().imus[imu].measured,
        source.rig.lidars,
        simulated=bool(trial.motion),
    )


def _with_truth(source: Source, truth: GroundTruth, offset_ns: int) -> Inputs:
    """A layout, which has its own clock and one pose a frame, on the bag's with every pose."""
    poses = truth.trajectory.extended()

    def on_truth(frame: Sample | Gap) -> Sample | Gap:
        frame = shifted(frame, offset_ns)
        return replace(frame, trajectory=poses) if isinstance(frame, Sample) else frame

    def imu_rows(imu: str) -> Array:
        rows: Array = source.readings().imus[imu].measured.copy()
        rows["stamp_ns"] += offset_ns
        return rows

    # Without an IMU of its own, the raw layout offers its OXTS records, which are the truth.
    rig = replace(source.rig, imus={n: imu for n, imu in source.rig.imus.items() if n != "oxts"})
    mounts = {rig.kitti.lidar: truth.T_base_frames[truth.lidar_frame]}
    moved = replace(source, rig=rig, frames=map(on_truth, source.frames))
    return Inputs(moved, imu_rows, mounts, simulated=True)


def _recorded_imu(
    bag: Bag, namespace: str, start: StartRecord, faults: Degradation, imu: str
) -> Array:
    """A quick pass of its own, since a recording's source has its readings only at the end."""
    recording, topic = Recording(start, degradation=faults), topics.imu_topic(imu)
    migrate = recording.migrations.get(topic)
    for _, _, data in bag.messages([full_name(namespace, topic)]):
        recording.readers[topic](migrate(data) if migrate else data)
    return recording.readings().imus[imu].measured
