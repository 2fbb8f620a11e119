"""Writes a standard rosbag2 bag in MCAP, which survives a kill up to its last flush."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from kitti_carla_ros.bags.mcap_storage import McapStorage
from kitti_carla_ros.bags.naming import TF, TopicSpec, full_name
from kitti_carla_ros.system.page_cache import release


def _qos(depth: int, durability: QosDurability) -> Qos:
    unset = QosTime(0, 0)
    return Qos(
        QosHistory.KEEP_LAST, depth, QosReliability.RELIABLE, durability, unset, unset,
        QosLiveliness.AUTOMATIC, unset, False,
    )  # fmt: skip


class BagWriter:
    def __init__(
        self, path: Path, namespace: str, topics: Mapping[str, TopicSpec], *, compress: bool
    ) -> None:
        # Version 9 spells QoS in a way that only Jazzy and later read.
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.STORAGE_PLUGINS = {StoragePlugin.MCAP: McapStorage}
        if compress:
            self._writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        self._writer.open()
        # `ros2 bag reindex` finds only numbered files, and a bag that is not closed needs it.
        self._finished_path = self._storage.path
        self._storage.path = self._finished_path.rename(path / f"{path.name}_0.mcap")
        typestore = get_typestore(Stores.ROS2_JAZZY)
        self._connections = {}
        for topic, (msgtype, depth) in topics.items():
            durability = QosDurability.VOLATILE if topic == TF else QosDurability.TRANSIENT_LOCAL
            self._connections[topic] = self._writer.add_connection(
                full_name(namespace, topic),
                msgtype,
                typestore=typestore,
                offered_qos_profiles=[_qos(depth, durability)],
            )

    @property
    def _storage(self) -> McapStorage:
        assert isinstance(self._writer.storage, McapStorage)
        return self._writer.storage

    def write(self, topic: str, stamp_ns: int, data: bytes) -> None:
        self._writer.write(self._connections[topic], stamp_ns, data)

    def flush(self) -> None:
        """rosbags would keep up to 1 MB in memory, which for a small rig is many seconds."""
        storage = self._storage
        storage.close_chunk()
        storage.bio.flush()
        release(storage.path)

    def close(self) -> None:
        self.flush()  # first, since this is where a full disk fails
        self._storage.path = self._storage.path.rename(self._finished_path)
        self._writer.close()

    def abandon(self) -> None:
        """Closes the bag after a failed write.

        Without an index, the file reads as cut off, which it is.
        """
        with contextlib.suppress(OSError):
            self._writer.abort()
