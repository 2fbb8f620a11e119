"""The cameras and LiDARs that the KITTI layouts do not show. A frame may lack any of them."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rectification import Rectifier, View, undistorted
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.importing.cameras.finder import CameraFinder, place
from kitti_carla_ros.importing.cameras.stream import BagImages, ImageStream
from kitti_carla_ros.importing.clocks import Clocks
from kitti_carla_ros.importing.lidar.messages import first_frames
from kitti_carla_ros.importing.lidar.stream import Scan, SweepReader
from kitti_carla_ros.importing.names import sensor_names
from kitti_carla_ros.importing.options import ImportOptions
from kitti_carla_ros.importing.ordering import Nearest
from kitti_carla_ros.importing.poses.placement import Placement
from kitti_carla_ros.importing.summary import BagSummary


class _Middle(NamedTuple):
    stamp_ns: int
    scan: Scan


class OtherSensors:
    def __init__(self, placement: Placement) -> None:
        self.lidars: dict[str, Array] = {}  # `T_base_lidar`
        self.cameras: dict[str, View] = {}
        self.topics: list[str] = []
        self.plan: list[str] = []
        self._placement = placement
        self._scans: dict[str, Nearest[_Middle]] = {}
        self._images: dict[str, ImageStream] = {}

    def add_lidars(self, bag: Bag, main: str, clocks: Clocks, options: ImportOptions) -> str:
        """Takes every cloud topic in a mounted frame of its own. Returns the name of `main`."""
        tree = self._placement.tree
        T_base, taken = tree.fixed_to(self._placement.base_frame), {tree.lidar_frame}
        frames = {topic: frame for topic, frame in first_frames(bag).items() if topic != main}
        names = sensor_names([main, *frames], "velodyne")
        for topic, frame in frames.items():
            try:
                if frame not in T_base:
                    raise KittiCarlaError(f"{tree.missing_link(frame)} (see --rig)")
                if frame in taken or frame.endswith(("base_link", "base_footprint")):
                    raise KittiCarlaError(f"in {frame!r}, it may be a copy of another LiDAR's")
                reader = SweepReader(bag, BagSummary(bag, topic, clouds_only=True), options)
                offset_ns, lines = clocks.adopt(topic, reader.timeline)
            except KittiCarlaError as error:
                self.plan.append(f"  {topic!r} is not used: {error}")
                continue
            scans = (_later(scan, offset_ns) for scan in reader.scans() if isinstance(scan, Scan))
            self._scans[names[topic]] = Nearest(_Middle(scan.middle_ns, scan) for scan in scans)
            self.lidars[names[topic]] = T_base[frame]
            taken.add(frame)
            self.topics.append(topic)
            self.plan += [f"also {reader.plan[0]}", *(f"  {n}" for n in reader.plan[1:]), *lines]
        return names[main]

    def add_cameras(self, finder: CameraFinder, images: BagImages, shown: list[str]) -> list[str]:
        """Takes every calibrated and mounted camera. Returns the names of those `shown`."""
        origins = {camera.origin for topic in shown if (camera := finder.camera(topic))}
        views = {}
        for topic in finder.topics:
            try:
                camera = finder.camera(topic)
                if camera and not camera.depth and camera.origin not in origins:
                    view = camera.published(place(camera, self._placement.tree))
                    Rectifier(view, undistorted(view))  # refuses an unknown lens model
                    views[topic] = view, images.open(topic)
                    origins.add(camera.origin)
                    self.plan += [f"also camera: {topic!r}", *images.plan([topic])]
            except KittiCarlaError as error:
                self.plan.append(f"  {topic!r} is not used: {error}")
        names = sensor_names([*shown, *views], "front")
        for topic, (view, stream) in views.items():
            self.cameras[names[topic]], self._images[names[topic]] = view, stream
        self.topics += views
        return [names[topic] for topic in shown]

    def added_to(self, sample: Sample, within_ns: int) -> Sample:
        """The sample with each sensor's nearest sweep or image, where the poses reach it."""
        if not self.topics:
            return sample
        reading, stamp_ns = self._placement.reading, sample.stamp_ns
        (first,) = sample.sweeps.values()
        known_ns = [stamp_ns, *first.stamps_ns[[0, -1]].tolist()]

        def reached(*stamps_ns: int) -> bool:
            span_ns = min(*known_ns, *stamps_ns), max(*known_ns, *stamps_ns)
            if covered := not reading or bool(reading.motion.covers(*span_ns)):
                known_ns.extend(span_ns)
            return covered

        sweeps = dict(sample.sweeps)
        for name, scans in self._scans.items():
            if near := scans.take((known_ns[1] + known_ns[2]) // 2, within_ns):
                own = reading and replace(reading, T_base_lidar=self.lidars[name], registered=False)
                sweep = own.sweep_of(near.scan) if own else near.scan.sweep
                if sweep and reached(*sweep.stamps_ns[[0, -1]].tolist()):
                    sweeps[name] = sweep
        images, stamps_ns = dict(sample.images), dict(sample.image_stamps_ns)
        for name, stream in self._images.items():
            if (image := stream.take(stamp_ns, within_ns)) and reached(image.stamp_ns):
                with contextlib.suppress(KittiCarlaError):
                    if (pixels := stream.pixels(image)).shape[1::-1] == self.cameras[name].size_wh:
                        images[name], stamps_ns[name] = pixels, image.stamp_ns
        span_ns = min(known_ns), max(known_ns)
        trajectory = reading.motion.trajectory(*span_ns, stamp_ns) if reading else None
        return replace(
            sample,
            trajectory=trajectory,
            images=images,
            image_stamps_ns=stamps_ns,
            sweeps=sweeps,
        )


def _later(scan: Scan, offset_ns: int) -> Scan:
    sweep = replace(scan.sweep, stamps_ns=scan.sweep.stamps_ns + offset_ns)
    return Scan(sweep, scan.stamp_ns + offset_ns)
