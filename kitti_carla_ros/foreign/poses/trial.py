"""Tests poses and de-skewing by scan matching, on a few pairs of a bag's sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kitti_carla_ros.check.scan_pair import LEAST_POINTS, ScanPair, angle_deg, thinned
from kitti_carla_ros.check.sequence import spread
from kitti_carla_ros.core.geometry import Array, invert, transform_points
from kitti_carla_ros.core.sweep import Sweep, deskew
from kitti_carla_ros.foreign.lidar.fragments import rings_of
from kitti_carla_ros.foreign.lidar.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.foreign.lidar.stream import Scan, SweepReader
from kitti_carla_ros.foreign.poses.tracks import PoseChain

_PAIRS = 4
_SURE_DEVIATIONS = 5
_NEAR_M, _FAR_M = 0.8, 3.0
_MOST_SWEEPS_APART = 8
_SEARCHED_SWEEPS = 300  # in motion. The bag is read again as far as the last pair


@dataclass(frozen=True)
class CloudHypothesis:
    """The poses of a LiDAR, and whether its clouds are de-skewed or in the world frame already."""

    motion: PoseChain
    T_base_lidar: Array
    registered: bool  # the points are in the world frame
    deskewed: bool
    to_end: bool = False  # of the sweep, where they are de-skewed; otherwise to the stamp

    def sweep_of(self, scan: Scan) -> Sweep | None:
        """The sweep, with each point in the LiDAR frame of its instant.

        None where poses are lacking.
        """
        sweep = scan.sweep
        stamp_ns = int(sweep.stamps_ns[-1]) if self.to_end else scan.stamp_ns
        if self.deskewed:
            stamps_ns = np.unique([sweep.stamps_ns[0], stamp_ns, sweep.stamps_ns[-1]])
            instant = np.full_like(sweep.instant, np.searchsorted(stamps_ns, stamp_ns))
            sweep = replace(sweep, stamps_ns=stamps_ns, instant=instant)
        if not self.registered:
            return sweep
        if not self.motion.covers(stamp_ns, stamp_ns):
            return None
        T_world_lidar = self.motion.at(stamp_ns) @ self.T_base_lidar
        points = transform_points(invert(T_world_lidar), sweep.points)
        ring = None if sweep.ring is None else rings_of(sweep.ring, points, {})
        return replace(sweep, points=points.astype(np.float32), ring=ring)

    def points_at(self, scan: Scan, stamp_ns: int) -> Array | None:
        """The scan's points in the LiDAR frame of that instant. None where poses are lacking."""
        if (sweep := self.sweep_of(scan)) is None:
            return None
        known_ns = (int(sweep.stamps_ns[0]), int(sweep.stamps_ns[-1]), stamp_ns)
        if (trajectory := self.motion.trajectory(min(known_ns), max(known_ns), stamp_ns)) is None:
            return None
        return deskew(sweep, trajectory, self.T_base_lidar, stamp_ns).astype(float)

    def step(self, first: Scan, last: Scan) -> Array | None:
        """`T_first_last`, without a localiser's jumps. None where poses are lacking."""
        trajectory = self.motion.trajectory(first.stamp_ns, last.stamp_ns, first.stamp_ns)
        if trajectory is None:
            return None
        T_world_lidar = trajectory.at([first.stamp_ns, last.stamp_ns]) @ self.T_base_lidar
        return np.asarray(invert(T_world_lidar[0]) @ T_world_lidar[1])


class ScanTrial:
    """Holds a few pairs of sweeps from where the vehicle moved, and tests hypotheses on them."""

    def __init__(self, lidar: SweepReader, motions: Sequence[PoseChain]) -> None:
        wanted = _sweeps_in_motion(lidar, motions)
        scans = lidar.scans_near(sorted({ns for triple in wanted for ns in triple}))
        self.probes = [scans[first] for first, _, _ in wanted if first in scans]
        # A wrong motion is found best over a short way, and skew shows best over a longer one.
        self._near, self._far = (
            [
                (scans[triple[0]], scans[triple[k]])
                for triple in wanted
                if triple[0] != triple[k] and scans.keys() >= {triple[0], triple[k]}
            ]
            for k in (1, 2)
        )

    def scans_move(self, hypothesis: CloudHypothesis) -> bool:
        """Whether the scene moves from cloud to cloud, which it does not in a world frame."""
        raw = replace(hypothesis, registered=False, deskewed=True)
        moved = [
            pair.better_than(np.eye(4), [step]) is not None
            for first, last in self._near
            if (step := raw.step(first, last)) is not None
            and (pair := _scan_pair(raw, raw, first, last))
        ]
        return sum(moved) > len(moved) / 2

    def misfit(
        self, hypothesis: CloudHypothesis, others: Sequence[CloudHypothesis]
    ) -> tuple[int, str]:
        """How many pairs could be tried, and what is wrong if most fit another motion better."""
        tried, errors = 0, []
        for first, last in self._near:
            given, pair = (
                hypothesis.step(first, last),
                _scan_pair(hypothesis, hypothesis, first, last),
            )
            if given is None or pair is None:
                continue
            guesses = [T for other in others if (T := other.step(first, last)) is not None]
            tried += 1
            if (best := pair.better_than(given, guesses)) is not None:
                errors.append(invert(best) @ given)
        if len(errors) <= tried / 2:
            return tried, ""
        off_m = np.median([np.linalg.norm(T[:3, 3]) for T in errors])
        return tried, (
            f"its poses do not align consecutive scans: {len(errors)} of {tried} pairs are "
            f"{off_m:.2f} m and {np.median([angle_deg(T) for T in errors]):.1f} degrees off"
        )

    def sharper(self, a: CloudHypothesis, b: CloudHypothesis) -> CloudHypothesis | None:
        """The hypothesis under which the scans align clearly better, if there is one."""
        leads = []
        for first, last in self._far:
            pairs = [_scan_pair(hypothesis, a, first, last) for hypothesis in (a, b)]
            if all(pairs) and (given := a.step(first, last)) is not None:
                # Each gets its best motion, so that errors of the poses decide nothing.
                off_a, off_b = (p.distances_m(p.refined(given)) for p in pairs if p)
                leads.append(_lead(off_a, off_b))
        total = sum(leads) / np.sqrt(max(len(leads), 1))
        if abs(total) < _SURE_DEVIATIONS or np.mean(np.sign(leads) == np.sign(total)) < 0.75:
            return None
        return a if total > 0 else b


def _lead(off_a_m: Array, off_b_m: Array) -> float:
    """A sign test, in standard deviations: positive if the first distances are the smaller."""
    near = np.minimum(off_a_m, off_b_m) < 0.1
    difference_m = np.minimum(off_b_m[near], 1) - np.minimum(off_a_m[near], 1)
    votes = np.sign(difference_m[np.abs(difference_m) > 0.01])
    return float(votes.sum() / np.sqrt(max(len(votes), 1)))


def _scan_pair(
    hypothesis: CloudHypothesis, thinned_as: CloudHypothesis, first: Scan, last: Scan
) -> ScanPair | None:
    """The two scans under a hypothesis. `thinned_as` picks the points, so that two share them."""
    clouds = []
    for scan in (first, last):
        points = hypothesis.points_at(scan, scan.stamp_ns)
        guide = points if thinned_as is hypothesis else thinned_as.points_at(scan, scan.stamp_ns)
        if points is None or guide is None or len(kept := thinned(guide)) < LEAST_POINTS:
            return None
        clouds.append(points[kept])
    return ScanPair(*clouds)


def _sweeps_in_motion(lidar: SweepReader, motions: Sequence[PoseChain]) -> list[list[int]]:
    """The starts of a few sweeps, each with a near and a far one, from where the vehicle moved."""
    starts_ns, ends_ns = lidar.spans_ns
    if motions:
        covered = [motion.covers(starts_ns, ends_ns) for motion in motions]
        common = np.all(covered, axis=0)
        starts_ns = starts_ns[common if common.sum() > 1 else max(covered, key=np.sum)]
    if lidar.joins_fragments:
        turn = starts_ns // (lidar.period_ns or USUAL_SWEEP_NS)
        starts_ns = starts_ns[np.unique(turn, return_index=True)[1]]
    steps_m = [edge.track.steps_m(starts_ns) for motion in motions for edge in motion.edges]
    travel_m = np.r_[0, np.max([np.zeros(len(starts_ns) - 1), *steps_m], axis=0).cumsum()]
    first = np.arange(max(len(starts_ns) - 1, 1))
    furthest = np.minimum(first + (_MOST_SWEEPS_APART if travel_m[-1] else 1), len(starts_ns) - 1)
    near, far = (
        np.minimum(np.searchsorted(travel_m, travel_m[first] + way_m), furthest)
        for way_m in (_NEAR_M, _FAR_M)
    )
    moved_m = travel_m[far] - travel_m[first]
    brisk = first[moved_m >= min(moved_m.max() / 2, _FAR_M)][:_SEARCHED_SWEEPS]
    return [starts_ns[[k, near[k], far[k]]].tolist() for k in spread(brisk, _PAIRS)]
