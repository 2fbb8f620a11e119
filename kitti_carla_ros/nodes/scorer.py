"""The scorer: compares any Odometry topic with the truth, live, and writes both trajectories."""

import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import TF_STATIC
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.datasets.conversion import claim, require_unused
from kitti_carla_ros.metrics.odometry_score import Links, Score, T_base_of, summary
from kitti_carla_ros.pipeline.backpressure import Consumer
from kitti_carla_ros.pipeline.bus import Qos
from kitti_carla_ros.pipeline.lockstep import ESTIMATE_QOS
from kitti_carla_ros.recorded.records import StartRecord
from kitti_carla_ros.recorded.topics import data_topics
from kitti_carla_ros.ros.displays import PathDisplay, diagnostics
from kitti_carla_ros.ros.pictures import xyz_quat_of
from kitti_carla_ros.ros.runtime import (
    Runtime,
    profile_of,
    run_node,
    stamp_ns_of,
    transient_local_qos,
)
from kitti_carla_ros.settings.arguments import Options
from kitti_carla_ros.system.clock import awake_s

log = logging.getLogger("kitti_carla_ros.nodes.scorer")

# For a static transform to be discovered, and for an estimator's last poses.
_PATIENCE_S = 5.0
_REPORT_PERIOD_S, _LOG_PERIOD_S = 1.0, 10.0
# How far through a sweep, after the estimate's stamp, its pose really lies.
_POSE_AT = {"stamp": 0.0, "middle": 0.5, "end": 1.0}


def _links_of(message: TFMessage) -> Links:
    links = {}
    for link in message.transforms:
        at, quat = link.transform.translation, link.transform.rotation
        if any(quat_xyzw := (quat.x, quat.y, quat.z, quat.w)):
            T_parent_child = pose_matrix((at.x, at.y, at.z), quat_xyzw)
            links[link.child_frame_id] = link.header.frame_id, T_parent_child
    return links


def _node_of(endpoint: Any) -> tuple[str, str]:
    return endpoint.node_namespace, endpoint.node_name


class Scorer:
    def __init__(self, runtime: Runtime, options: Options) -> None:
        node = runtime.node
        self._runtime, self._score = runtime, Score()
        self._options, self._topic = options, runtime.resolve(options.scored_topic)
        self._pose_at, self._frame = options.pose_at, options.body_frame
        self._deskew = None if options.estimate else options.deskew
        self._links: dict[str, tuple[str, Array]] = {}
        self._T_base_body: Array | None = None
        self._deskewed_topics: list[str] = []
        self._late_by_topic_ns: dict[str, int] = {}
        self._late_ns: int | None = None  # how far a degraded replay's stamps lie after the truth
        self._inbox: list[Odometry] = []
        self._first_heard_at: float | None = None
        self._heard_at = self._paired_at = self._reported_at = self._logged_at = awake_s()
        self._gap_s = 0.0
        self._truth_ns = START_NS - 1
        self._path = PathDisplay(node, "estimate/path")
        self._drift = node.create_publisher(Float64, "estimate/drift_percent", 1)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        runtime.subscribe(
            Odometry, options.scored_topic, self._inbox.append, profile_of(ESTIMATE_QOS)
        )
        runtime.subscribe(
            TFMessage,
            TF_STATIC,
            lambda tf: self._links.update(_links_of(tf)),
            transient_local_qos(100),
        )

    def follow(self, consumer: Consumer, start: StartRecord) -> None:
        settings, runtime = start.settings, self._runtime
        self._deskewed_topics = [topics.points_topic(lidar) for lidar in start.rig.lidars]
        if self._pose_at != "stamp" and not start.rig.lidars:
            raise KittiCarlaError(
                f"`pose_at` {self._pose_at} names a part of a LiDAR's sweep, and the rig has no "
                "LiDAR; leave it out."
            )
        self._note_time_offsets(start)
        real_links = start.as_recorded.rig.links  # a degraded replay may state others
        rig = {child: (parent, T_parent_child) for parent, child, T_parent_child in real_links}
        offset_ns = round(_POSE_AT[self._pose_at] * np.ptp(start.timing.column_offsets_ns))
        msgtype, depth = data_topics(start.rig, start.timing)[topics.ODOMETRY]
        runtime.listen(topics.ODOMETRY, msgtype, Qos(depth, kept=True), self._on_truth)
        # In lock-step the drive waits for us, so the estimator's first poses need not be missed.
        while settings.live.lockstep_topic and not runtime.node.count_publishers(self._topic):
            if not consumer.listen(-1):
                break
        first_ns = START_NS - start.timing.slice_ns
        while consumer.listen(max(0, (self._truth_ns - first_ns) // settings.sweep_ns)):
            self._update(rig, offset_ns)
        self._score.extend_truth()
        # The estimator is still at work on the last sweep.
        ended_at = awake_s()
        last_sweep_ns = self._truth_ns - (self._truth_ns - START_NS) % settings.sweep_ns
        while not runtime.interrupted:
            if awake_s() > max(ended_at, self._paired_at) + _PATIENCE_S + 2 * self._gap_s:
                break
            self._update(rig, offset_ns)
            if max(self._score.stamps_ns[-1:], default=0) >= last_sweep_ns:
                break
            runtime.step()
        self._update(rig, offset_ns)

    def write(self, folder: Path, start: StartRecord) -> None:
        score = self._score
        if score.waiting and self._T_base_body is None:
            raise self._unknown_frame()
        score.finish()
        if self._runtime.interrupted and self._first_heard_at is None:
            log.info("Stopped before the first pose on %s, so there is no score.", self._topic)
            return
        if score.stamps_ns:
            self._publish_figures()
        skipped = "; ".join(f"{count} were {why}" for why, count in score.skipped.items())
        if not score.stamps_ns:
            raise KittiCarlaError(
                f"no pose on {self._topic} could be scored: {skipped}. An estimator must copy the "
                "stamps of its input, or set use_sim_time."
                if skipped
                else f"nothing came on {self._topic}, so there is no score. Name the estimator's "
                "nav_msgs/Odometry topic as `estimate`."
            )
        sweeps = (self._truth_ns - START_NS) // start.settings.sweep_ns + 1
        facts = {
            "estimate": self._topic,
            "body_frame": self._frame,
            "pose_at": self._pose_at,
            **({"time_offset_removed_s": self._late_ns / 1e9} if self._late_ns else {}),
            "sweeps": sweeps,
            "simulator": dataclasses.asdict(start.simulator),
            "settings": start.settings.model_dump(mode="json"),
            **({"degradation": start.degradation.stored} if start.degraded else {}),
        }
        cure = (
            "An estimator must copy the stamps of its input, or set use_sim_time; `pose_at` says "
            "which instant of a sweep they mean."
        )
        result = score.write(folder, self._deskew, facts, cure)
        if skipped:
            log.warning("Some poses on %s were not scored: %s.", self._topic, skipped)
        if len(score.stamps_ns) < sweeps and not self._runtime.interrupted:
            log.warning(
                "The score covers %d poses for %d sweeps. The estimator skipped the others, or "
                "they did not reach it; `kitti-carla doctor` tests that.%s",
                len(score.stamps_ns),
                sweeps,
                " Outages and time offsets also cost sweeps." * bool(start.degradation.sensors),
            )
        if start.settings.live.publish_tf and self._options.estimate:
            log.warning("The truth was on /tf as odom to base_link, for the estimator to read.")
        log.info(result)

    def _note_time_offsets(self, start: StartRecord) -> None:
        """A pose has the stamp of the sweep, or else of the image, that it was made from."""
        rig, faults = start.rig, start.degradation
        for lidar in rig.lidars:
            for topic in (topics.raw_points_topic(lidar), topics.points_topic(lidar)):
                self._late_by_topic_ns[topic] = faults.of(lidar).offset_ns
        for camera in rig.cameras:
            self._late_by_topic_ns[topics.image_topic(camera)] = faults.of(camera).offset_ns
        if not self._options.estimate:
            self._late_ns = faults.of(rig.kitti.lidar).offset_ns

    def _first_read_of(self, names: Iterable[str]) -> str | None:
        """The first of these topics that the poses' publisher subscribes to."""
        node = self._runtime.node
        estimators = {_node_of(end) for end in node.get_publishers_info_by_topic(self._topic)}
        for topic in names:
            readers = node.get_subscriptions_info_by_topic(node.resolve_topic_name(topic))
            if estimators & set(map(_node_of, readers)):
                return topic
        return None

    def _on_truth(self, data: bytes) -> None:
        self._truth_ns, motion = cdr.decode_odometry(data)
        self._score.add_truth(self._truth_ns, motion[:7])

    def _update(self, rig: Links, offset_ns: int) -> None:
        now = awake_s()
        if self._inbox:
            self._gap_s = now - self._heard_at if self._first_heard_at else 0.0
            self._heard_at, self._first_heard_at = now, self._first_heard_at or now
            self._frame = self._frame or self._inbox[0].child_frame_id
            if not self._deskew and self._first_read_of(self._deskewed_topics):
                self._deskew = "exact"
            if self._late_ns is None:
                topic = self._first_read_of(self._late_by_topic_ns)
                self._late_ns = self._late_by_topic_ns[topic] if topic else 0
        for estimate in self._inbox:
            stamp_ns = stamp_ns_of(estimate.header) + offset_ns - (self._late_ns or 0)
            self._score.add_estimate(stamp_ns, xyz_quat_of(estimate.pose.pose))
        self._inbox.clear()
        if self._first_heard_at is None:
            return
        if self._T_base_body is None:
            # The rig last: an estimator's own idea of it must not become the truth.
            self._T_base_body = T_base_of(self._frame, {**self._links, **rig})
        if self._T_base_body is None:
            if now - self._first_heard_at > _PATIENCE_S:
                raise self._unknown_frame()
            return
        for stamp_ns, T_map_base in self._score.pair(self._T_base_body):
            self._paired_at = now
            self._path.add(stamp_ns, T_map_base)
        if self._score.stamps_ns and now - self._reported_at > _REPORT_PERIOD_S:
            self._reported_at, figures = now, self._publish_figures()
            if now - self._logged_at > _LOG_PERIOD_S:
                self._logged_at = now
                log.info(summary(figures, self._deskew))

    def _publish_figures(self) -> dict[str, Any]:
        figures, skipped = self._score.figures(), self._score.skipped.total()
        if figures["translation_percent"] is not None:
            self._drift.publish(Float64(data=figures["translation_percent"]))
        fault = "some poses could not be scored" if skipped else ""
        values = figures | {"skipped_poses": skipped, "deskew": self._deskew}
        self._diagnostics.publish(diagnostics(self._truth_ns, "scorer", fault, values))
        return figures

    def _unknown_frame(self) -> KittiCarlaError:
        return KittiCarlaError(
            f"the poses on {self._topic} are of the frame {self._frame!r}, which /tf_static does "
            "not tie to base_link. Name the rig's frame that they mean as `body_frame`, such as "
            "velodyne or imu_link."
        )


def _work(runtime: Runtime) -> int:
    options = runtime.options("out", "estimate", "pose_at", "body_frame", "deskew", "run")
    require_unused(folder := options.folder("odometry_"))
    scorer = Scorer(runtime, options)
    consumer = Consumer(runtime, "scorer", options.run)
    if (start := consumer.wait_for_start()) is None:
        return 0
    try:
        with claim(folder):
            scorer.follow(consumer, start)
            scorer.write(folder, start)
    finally:
        consumer.leave()
    return 0


if __name__ == "__main__":
    run_node("scorer", _work)
