"""A LiDAR's topic as a stream of whole sweeps."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from statistics import median_high
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap
from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.foreign.clocks import Timeline
from kitti_carla_ros.foreign.lidar.fragments import CloudFragment, sweep_of
from kitti_carla_ros.foreign.lidar.messages import CLOUD_TYPES, Cloud, lidar_topics, read_cloud
from kitti_carla_ros.foreign.lidar.mixing import count_sensors, one_of_each
from kitti_carla_ros.foreign.lidar.packets import PACKETS, DecodedBag
from kitti_carla_ros.foreign.lidar.point_times import USUAL_SWEEP_NS, cloud_span_ns, infer_clock
from kitti_carla_ros.foreign.lidar.turns import (
    MOST_LISTED,
    WHOLE_TURN,
    Spin,
    find_spin,
    sector_of,
    whole_turns,
)
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.ordering import by_stamp, usual_step_ns
from kitti_carla_ros.foreign.survey import CloudSurvey
from kitti_carla_ros.foreign.topics import listed, named_topic, topics_of

_PROBED_CLOUDS = 8
_PROBED_FRAGMENTS = 400
_REORDERED_CLOUDS = 4
_REMOTE_M, _REMOTE_SPREAD = 30.0, 0.4


class Scan(NamedTuple):
    sweep: Sweep
    stamp_ns: int  # the header's, or the start of a sweep of many messages

    @property
    def middle_ns(self) -> int:
        return int(self.sweep.stamps_ns[0] + self.sweep.stamps_ns[-1]) // 2


def lidar_candidates(bag: Bag, options: ImportOptions) -> list[str]:
    """The topic that --lidar-topic names, or else every LiDAR's. Raises if there is none."""
    clouds = topics_of(bag, CLOUD_TYPES) if options.lidar_topic else lidar_topics(bag)
    if not clouds:
        packets = [t.name for t in bag.topics.values() if PACKETS.search(t.msgtype) and t.count]
        if packets:
            raise KittiCarlaError(
                f"{bag.path} holds only raw packets ({listed(packets)}) and no point cloud. Only "
                "Velodyne's and Ouster's are decoded; play it through the LiDAR's driver, and "
                "record the PointCloud2 that it publishes."
            )
        raise KittiCarlaError(
            f"{bag.path} holds no point cloud, and KITTI needs one; record the LiDAR's PointCloud2 "
            "topic. Cameras and an IMU alone fill --layouts euroc. --dry-run lists what the bag "
            "holds." + "".join(f" Note that {warning}." for warning in bag.warnings)
        )
    if options.lidar_topic:
        return [named_topic(options.lidar_topic, clouds, "--lidar-topic")]
    return clouds


class SweepReader:
    """Infers a cloud topic's point times and intensity scale, and reads its sweeps."""

    def __init__(self, bag: Bag, survey: CloudSurvey, options: ImportOptions) -> None:
        survey.require_usable()
        self._bag, self._survey = bag, survey
        self.topic, self.frame = survey.topic, survey.frame
        self.channels = max(len(survey.elevations), 1)
        self.outlier_points = 0  # left out by the last pass
        self._offset_ns = 0
        self._other_frames = survey.other_sensors
        outliers = survey.timeline.outliers()
        self._outlier_stamps_ns = set(survey.timeline.stamps_ns[outliers].tolist())
        logs_ns, stamps_ns = (times_ns[~outliers] for times_ns in survey.timeline)
        self._stamps_ns = np.unique(stamps_ns)
        self._step_ns = usual_step_ns(self._stamps_ns)
        if len(self._stamps_ns) == 1 and len(stamps_ns) > 2:
            raise KittiCarlaError(
                f"every cloud on {self.topic!r} has the same stamp, so none can be placed "
                "in time; set the driver's clock and record again."
            )
        probes = list(islice(self._filled_clouds(), _PROBED_CLOUDS))
        covered = float(np.median([sector_of(0, cloud.returns()[0]).width for cloud in probes]))
        self._spin = self._find_spin() if covered <= WHOLE_TURN else None
        self.remote_m = _remote_m(probes)
        self._sensors = self._count_sensors(probes, options)
        if self._sensors > 1:
            ordered_ns, self._spin = np.sort(stamps_ns), None
            self._step_ns = int(
                np.median(ordered_ns[self._sensors :] - ordered_ns[: -self._sensors])
            )
            self._stamps_ns = ordered_ns[:: self._sensors]
        self._clock, clock_lines = infer_clock(probes, self._step_ns, options)
        # What was decided against a plain reading of the topic.
        self.corrections = ["sensors"] * (self._sensors > 1 or bool(self._other_frames))
        intensity_lines = self._scale_intensity(options)
        self.has_point_times, self.joins_fragments = bool(self._clock), bool(self._spin)
        self.timed = self.has_point_times or self.joins_fragments
        self.period_ns = self._spin.period_ns if self._spin else self._step_ns
        share = self._spin.turn_per_step if self._spin else 1
        self.sweeps_expected = round(len(self._stamps_ns) * share)
        start_ns, end_ns = self._usual_span_ns(probes)
        self.spans_ns = (self._stamps_ns + start_ns, self._stamps_ns + end_ns)  # of each cloud
        self.timeline = Timeline(logs_ns, stamps_ns + end_ns)
        self._headers = Timeline(logs_ns, stamps_ns)
        self.lead_ns = int(median_high((stamps_ns - logs_ns).tolist()))  # of stamps over log times
        rate = f" at {1e9 / self.period_ns:.4g} Hz" if self.period_ns else ""
        extent = f", each spanning {360 * covered:.0f} degrees" if covered <= WHOLE_TURN else ""
        if self._spin:
            extent = f", each joined from {1 / share:.3g} fragments"
        elif self._sensors > 1:
            extent = f", each merged from the clouds of {self._sensors} LiDARs"
        self.notes = [
            f"LiDAR: {self.topic!r} in frame {self.frame!r}, "
            f"{self.sweeps_expected} sweep(s){rate}" + extent,
            *intensity_lines,
            *clock_lines,
        ]
        if self._other_frames:
            self.notes.append(
                f"  warning: the topic mixes sensors, and those in {listed(self._other_frames)} "
                "are left out; record each LiDAR on a topic of its own"
            )
        if isinstance(bag, DecodedBag):
            self.notes += bag.notes(self.topic)
            self.corrections += bag.corrections(self.topic)
        if not self._clock:
            self.notes.append(
                "  each point takes its fragment's stamp"
                if self._spin
                else "  so each cloud stands at its header's stamp, and is not de-skewed here"
            )

    def move_to_clock(self, offset_ns: int) -> None:
        """Adds the offset to the times of all sweeps that are read from now on."""
        self._offset_ns += offset_ns
        self.spans_ns = (self.spans_ns[0] + offset_ns, self.spans_ns[1] + offset_ns)

    def expected_in(self, part: Part, origin_ns: int) -> int:
        share = self.sweeps_expected / len(self._stamps_ns)
        return round(part.count(self._stamps_ns, origin_ns) * share)

    def scans(self) -> Iterator[Scan | Gap]:
        self.outlier_points = 0
        dropped: list[Gap] = []
        return self._scans(self._clouds(self._bag, dropped), dropped)

    def scans_near(self, starts_ns: list[int]) -> dict[int, Scan]:
        """The sweep that begins nearest each of these rising times, if there is one."""
        period_ns, wanted_ns = self.period_ns or USUAL_SWEEP_NS, np.array(starts_ns)
        lead_ns = int(self.spans_ns[0][0] - self._stamps_ns[0])
        reach_ns = 2 * period_ns if self._spin else 0
        # The clouds of several sensors follow the first one's.
        after_ns = int(0.95 * period_ns) if self._sensors > 1 else reach_ns
        wanted_ns -= lead_ns

        def is_near(stamp_ns: int) -> bool:
            return bool(
                ((wanted_ns - reach_ns <= stamp_ns) & (stamp_ns <= wanted_ns + after_ns)).any()
            )

        logs_ns, stamps_ns = self._headers
        logs_ns = logs_ns[(stamps_ns >= wanted_ns[0]) & (stamps_ns <= wanted_ns[-1] + after_ns)]
        clouds = self._clouds(self._bag.around(range(logs_ns.min(), logs_ns.max() + 1)), [])
        last_ns = wanted_ns[-1] + _REORDERED_CLOUDS * period_ns
        clouds = takewhile(lambda cloud: cloud.stamp_ns <= last_ns, clouds)
        near = (cloud for cloud in clouds if is_near(cloud.stamp_ns))
        return {
            start_ns: scan
            for scan in self._scans(near, [])
            for start_ns in starts_ns
            if isinstance(scan, Scan) and 2 * abs(scan.sweep.stamps_ns[0] - start_ns) <= period_ns
        }

    def _scans(self, clouds: Iterator[Cloud], dropped: list[Gap]) -> Iterator[Scan | Gap]:
        fragments = self._fragments(clouds, dropped)
        groups = (
            whole_turns(fragments, self._spin)
            if self._spin
            else one_of_each(fragments, self._sensors, self._step_ns or USUAL_SWEEP_NS)
        )
        for group in groups:
            yield from dropped
            dropped.clear()
            if isinstance(group, Gap):
                yield group
            elif not any(len(fragment.points) for fragment in group):
                yield Gap(group[0].stamp_ns, "the sweep holds no point")
            else:
                sweep = sweep_of(group, self._survey.elevations)
                stamp_ns = int(sweep.stamps_ns[0]) if self._spin else group[0].stamp_ns
                sweep = replace(sweep, stamps_ns=sweep.stamps_ns + self._offset_ns)
                yield Scan(sweep, stamp_ns + self._offset_ns)
        yield from dropped

    def _fragments(self, clouds: Iterator[Cloud], dropped: list[Gap]) -> Iterator[CloudFragment]:
        """The clouds as fragments with rising stamps. Whatever is left out goes into `dropped`."""
        depth = _REORDERED_CLOUDS * (round(1 / self._spin.turn_per_step) if self._spin else 1)
        last_ns = None
        least_step_ns = int(self._sensors == 1)  # several sensors may share a stamp
        for cloud in by_stamp(clouds, depth * self._sensors):
            if last_ns is not None and cloud.stamp_ns < last_ns + least_step_ns:
                fault = "repeats a stamp" if cloud.stamp_ns == last_ns else "goes back in time"
                dropped.append(Gap(cloud.stamp_ns, f"the cloud {fault}"))
                continue
            if not self._spin:
                dropped += self._missing_before(cloud.stamp_ns, last_ns)
            last_ns = cloud.stamp_ns
            try:
                yield self._fragment(cloud)
            except KittiCarlaError as error:
                dropped.append(Gap(cloud.stamp_ns, str(error)))

    def _clouds(self, bag: Bag, dropped: list[Gap]) -> Iterator[Cloud]:
        for raw in bag.messages([self.topic]):
            try:
                if (cloud := read_cloud(bag, raw)).frame in self._other_frames:
                    continue
                if cloud.stamp_ns in self._outlier_stamps_ns:
                    raise KittiCarlaError("the cloud's stamp is far from its neighbours'")
                yield cloud
            except KittiCarlaError as error:
                dropped.append(Gap(raw.log_ns, f"{error}; this stamp is the bag's log time"))

    def _filled_clouds(self) -> Iterator[Cloud]:
        for cloud in by_stamp(self._clouds(self._bag, []), _REORDERED_CLOUDS):
            if cloud.frame == self.frame and cloud.real().any():
                yield cloud

    def _count_sensors(self, probes: list[Cloud], options: ImportOptions) -> int:
        """How many LiDARs share the topic and its frame. Raises unless they are to be merged."""
        span_ns = cloud_span_ns(probes, options)
        steps_ns = np.diff([cloud.stamp_ns for cloud in probes])
        if span_ns and (not len(steps_ns) or span_ns < 1.2 * steps_ns.mean()):
            return 1
        sensors = count_sensors(self._filled_clouds(), span_ns, bool(self._spin))
        if sensors > 1 and not options.merge_lidars:
            raise KittiCarlaError(
                f"{self.topic!r} mixes {sensors} sensors, which publish in turn in one frame. If "
                f"the driver puts all their points into {self.frame!r} by their mounts, pass "
                "--merge-lidars. If not, record each on its own topic (Livox: multi_topic 1)."
            )
        return sensors

    def _scale_intensity(self, options: ImportOptions) -> list[str]:
        """Sets one scale for the whole bag, also where only a part is converted."""
        survey, warnings = self._survey, []
        own = _intensity_scale(survey, options)[0]
        if self._bag.whole and not (options.intensity_max and own[0] == 0):
            warnings = survey.add_intensities_of(self._bag.whole)
        self._intensity_range, line = _intensity_scale(survey, options)
        self.corrections += [line] * (self._intensity_range != own)
        return [line, *warnings]

    def _find_spin(self) -> Spin | None:
        if not self._step_ns:
            return None
        clouds = islice(self._filled_clouds(), _PROBED_FRAGMENTS)
        sectors = sorted(sector_of(cloud.stamp_ns, cloud.returns()[0]) for cloud in clouds)
        return find_spin(sectors, self._step_ns)

    def _missing_before(self, stamp_ns: int, last_ns: int | None) -> list[Gap]:
        if last_ns is None or not self._step_ns:
            return []
        lost = round((stamp_ns - last_ns) / self._step_ns) - 1
        if lost > MOST_LISTED:
            return [Gap(last_ns + self._step_ns, f"the bag holds no cloud for {lost} sweeps")]
        return [
            Gap(last_ns + (stamp_ns - last_ns) * k // (lost + 1), "the bag holds no cloud here")
            for k in range(1, lost + 1)
        ]

    def _fragment(self, cloud: Cloud) -> CloudFragment:
        if cloud.fault:
            raise KittiCarlaError(cloud.fault)
        points_lidar, real = cloud.returns()
        count, stamp_ns = len(points_lidar), cloud.stamp_ns
        if count and cloud.frame != self.frame:
            raise KittiCarlaError(f"the cloud is in another frame, {cloud.frame!r}")
        offsets_ns: Array = np.zeros(count, np.int64)
        start_ns = end_ns = 0
        if self._clock and count:
            if not (inliers := self._clock.inliers(cloud, real)).all():
                self.outlier_points += count - inliers.sum().item()
                points_lidar = points_lidar[inliers]
                real[np.flatnonzero(real)[~inliers]] = False
                count = len(points_lidar)
            offsets_ns, start_ns, end_ns = self._clock.offsets_ns(cloud, real)
        intensity = np.zeros(count, np.float32)
        if self._survey.intensity_field in cloud.fields:
            low, high = self._intensity_range
            values = cloud.column(self._survey.intensity_field)[real].astype(float)
            intensity[:] = np.nan_to_num((values - low) / (high - low)).clip(0, 1)
        times_ns = stamp_ns + offsets_ns
        return CloudFragment(
            stamp_ns,
            stamp_ns + start_ns,
            stamp_ns + end_ns,
            points_lidar,
            intensity,
            times_ns,
            cloud.beams(real),
        )

    def _usual_span_ns(self, probes: list[Cloud]) -> tuple[int, int]:
        """A cloud's start and end after its stamp, going by the first few."""
        starts_ns, ends_ns = [], []
        for cloud in probes:
            with contextlib.suppress(KittiCarlaError):
                fragment = self._fragment(cloud)
                starts_ns.append(fragment.start_ns - cloud.stamp_ns)
                ends_ns.append(fragment.end_ns - cloud.stamp_ns)
        return median_high(starts_ns or [0]), median_high(ends_ns or [0])


def _remote_m(clouds: list[Cloud]) -> float:
    """How far the clouds lie from their frame's origin, if no sensor there would see them so."""
    distances_m = []
    for cloud in clouds[:3]:
        points = cloud.returns()[0]
        points = points[:: len(points) // 2000 + 1].astype(float)
        centre = np.median(points, axis=0)
        radius_m = np.quantile(np.linalg.norm(points - centre, axis=1), 0.95)
        nearest_m, distance_m = np.linalg.norm(points, axis=1).min(), np.linalg.norm(centre)
        remote = nearest_m > _REMOTE_M and 0 < radius_m < _REMOTE_SPREAD * distance_m
        distances_m.append(float(distance_m) * remote)
    return float(min(distances_m))


def _intensity_scale(
    survey: CloudSurvey, options: ImportOptions
) -> tuple[tuple[float, float], str]:
    """The intensities that become 0 and 1 in the whole bag, and a note for the plan."""
    low, high = survey.intensity_range
    if low > high:
        return (0.0, 1.0), "intensity: none in the clouds, so 0 is written"
    low = min(low, 0.0)
    if options.intensity_max:
        high = options.intensity_max
    elif low == 0 and high <= 255:
        high = 1.0 if high <= 1 else 255.0
    elif high == low:
        high = 0.0
    return (low, high), (
        f"intensity: {survey.intensity_field!r}, {low:g} to {high:g} becomes 0 to 1 "
        "(see --intensity-max)"
    )
