"""Writes a standard rosbag2 bag in MCAP, which survives a kill up to its last flush."""

import contextlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mcap.writer
from isal import isal_zlib
from ruamel.yaml import YAML
from zstandard import ZstdCompressionParameters, ZstdCompressor

from kitti_carla_ros.bags.containers.parts import METADATA
from kitti_carla_ros.bags.naming import TF, TopicSpec, full_name
from kitti_carla_ros.bags.standard_types import definition_of, typestore
from kitti_carla_ros.system.page_cache import release

# Metadata version 9 spells QoS in a way that only Jazzy and later read.
_METADATA_VERSION = 8
_TRANSIENT_LOCAL, _VOLATILE = 1, 2
_QOS = """\
- avoid_ros_namespace_conventions: false
  deadline: {{nsec: 0, sec: 0}}
  depth: {depth}
  durability: {durability}
  history: 1
  lifespan: {{nsec: 0, sec: 0}}
  liveliness: 1
  liveliness_lease_duration: {{nsec: 0, sec: 0}}
  reliability: 1"""  # reliable, keeping the last `depth`
_MOST_THREADS, _BYTES_A_THREAD = 4, 2**20
# The same checksums in under a third of the time. The writer calls nothing of zlib but `crc32`.
vars(mcap.writer)["zlib"] = isal_zlib


class BagWriter:
    def __init__(
        self, path: Path, namespace: str, topics: Mapping[str, TopicSpec], *, compress: bool
    ) -> None:
        path.mkdir(parents=True)
        # `ros2 bag reindex` finds only numbered files, and a bag that is not closed needs it.
        self._path = path / f"{path.name}_0.mcap"
        self._file = self._path.open("xb")
        compression = _tuned_zstd() if compress else mcap.writer.CompressionType.NONE
        self._writer = mcap.writer.Writer(self._file, compression=compression)
        self._writer.start(profile="ros2", library="kitti_carla")
        schemas = {
            msgtype: self._writer.register_schema(
                msgtype, "ros2msg", definition_of(msgtype).encode()
            )
            for msgtype in dict.fromkeys(spec.msgtype for spec in topics.values())
        }
        self._channels, self._topic_metadata = {}, {}
        for topic, (msgtype, depth) in topics.items():
            name = full_name(namespace, topic)
            durability = _VOLATILE if topic == TF else _TRANSIENT_LOCAL
            qos = {"offered_qos_profiles": _QOS.format(depth=depth, durability=durability)}
            self._channels[topic] = self._writer.register_channel(
                name, "cdr", schemas[msgtype], qos
            )
            self._topic_metadata[topic] = qos | {
                "name": name,
                "type": msgtype,
                "serialization_format": "cdr",
                "type_description_hash": typestore(ros1=False).hash_rihs01(msgtype),
            }
        self._counts = dict.fromkeys(topics, 0)
        self._first_ns, self._last_ns = 2**63 - 1, 0

    def write(self, topic: str, stamp_ns: int, data: bytes) -> None:
        self._writer.add_message(self._channels[topic], stamp_ns, data, stamp_ns)
        self._counts[topic] += 1
        self._first_ns, self._last_ns = min(self._first_ns, stamp_ns), max(self._last_ns, stamp_ns)

    def flush(self) -> None:
        """Writes the open chunk, which for a small rig would hold many seconds."""
        self._writer.flush()
        release(self._path)

    def close(self) -> None:
        """Writes the index and, last, metadata.yaml, which marks the bag as finished."""
        self.flush()  # first, since this is where a full disk fails
        folder = self._path.parent
        self._path = self._path.rename(folder / f"{folder.name}.mcap")
        metadata = self._metadata()
        self._writer.add_metadata("rosbag2", {"serialized_metadata": _yaml(metadata).strip()})
        self._writer.finish()
        self._file.close()
        partial = folder / f"{METADATA}.tmp"
        partial.write_text(_yaml({"rosbag2_bagfile_information": metadata}), "utf-8")
        partial.replace(folder / METADATA)

    def abandon(self) -> None:
        """Closes the bag after a failed write. Without an index, it reads as cut off."""
        with contextlib.suppress(OSError):
            self._file.close()

    def _metadata(self) -> dict[str, Any]:
        def extent() -> dict[str, Any]:  # anew for each use, or YAML would write an alias
            return {
                "starting_time": {"nanoseconds_since_epoch": self._first_ns},
                "duration": {"nanoseconds": max(0, self._last_ns - self._first_ns)},
                "message_count": sum(self._counts.values()),
            }

        return extent() | {
            "version": _METADATA_VERSION,
            "storage_identifier": "mcap",
            "relative_file_paths": [self._path.name],
            "files": [extent() | {"path": self._path.name}],
            "topics_with_message_count": [
                {"topic_metadata": self._topic_metadata[topic], "message_count": count}
                for topic, count in self._counts.items()
            ],
            "compression_format": "",  # MCAP's chunks are compressed, not rosbag2's file
            "compression_mode": "",
            "custom_data": None,
            "ros_distro": "rosbags",  # the library that the message definitions come from
        }


def _tuned_zstd() -> mcap.writer.CompressionType:
    """Makes `mcap` compress at level 2 on several threads, for which it has no option.

    At its own level a frame takes half as long again, on one thread, to save 6 % of the bytes.
    """
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)) // 2)
    parallel = {"threads": threads, "job_size": _BYTES_A_THREAD} if threads > 1 else {}
    parameters = ZstdCompressionParameters.from_level(2, **parallel)
    # The writer calls `zstandard.compress(chunk)`, and nothing else of that module.
    vars(mcap.writer)["zstandard"] = ZstdCompressor(compression_params=parameters)
    return mcap.writer.CompressionType.ZSTD


def _yaml(content: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe"), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump(content, text)
    return text.getvalue()
