"""Our bags, as two outside libraries see them."""

import random
import zlib

import pytest
import zstandard
from mcap.reader import make_reader
from mcap.records import Chunk, Footer, Message
from mcap.stream_reader import StreamReader
from rosbags import interfaces, rosbag2
from rosbags.typesys import Stores, get_typestore

from kitti_carla_ros.bags.naming import TF, TopicSpec, full_name
from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.bags.writing import BagWriter

TOPICS = {
    "a": TopicSpec("std_msgs/msg/String", 1),
    TF: TopicSpec("tf2_msgs/msg/TFMessage", 100),
    "silent": TopicSpec("std_msgs/msg/String", 7),
}


def messages(count):
    draw = random.Random(4)
    sizes = draw.choices([0, 5, 700, 26_000, 26_000, 400_000, 1_300_000], k=count)
    return [(draw.choice(["a", TF]), draw.randrange(2**62), draw.randbytes(n)) for n in sizes]


def open_writer(folder, written, compress=False):
    draw, bag = random.Random(5), BagWriter(folder, "/kitti", TOPICS, compress=compress)
    for message in written:
        bag.write(*message)
        for _ in range(draw.choice([0, 0, 0, 1, 2])):
            bag.flush()
    return bag


def write_with_rosbags(folder, written):
    types, unset, connections = get_typestore(Stores.ROS2_JAZZY), interfaces.QosTime(0, 0), {}
    with rosbag2.Writer(folder, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as bag:
        for topic, (msgtype, depth) in TOPICS.items():
            qos = interfaces.Qos(
                interfaces.QosHistory.KEEP_LAST, depth, interfaces.QosReliability.RELIABLE,
                interfaces.QosDurability["VOLATILE" if topic == TF else "TRANSIENT_LOCAL"],
                unset, unset, interfaces.QosLiveliness.AUTOMATIC, unset, False,
            )  # fmt: skip
            connections[topic] = bag.add_connection(
                full_name("/kitti", topic), msgtype, typestore=types, offered_qos_profiles=[qos]
            )
        for topic, stamp_ns, data in written:
            bag.write(connections[topic], stamp_ns, data)


def contents(folder):
    with (folder / "bag.mcap").open("rb") as file, rosbag2.Reader(folder) as by_rosbags:
        reader = make_reader(file)
        summary = reader.get_summary()
        return {
            "files": sorted(path.name for path in folder.iterdir()),
            "metadata.yaml": (folder / "metadata.yaml").read_text(),
            "profile": reader.get_header().profile,
            "embedded metadata": list(reader.iter_metadata()),
            "schemas": summary.schemas,
            "channels": summary.channels,
            "messages": [(c.topic, stamp, data) for c, stamp, data in by_rosbags.messages()],
        }


@pytest.mark.parametrize("count", [0, 1, 60])
def test_the_bag_holds_what_rosbags_would_write(tmp_path, count):
    open_writer(tmp_path / "ours/bag", messages(count)).close()
    write_with_rosbags(tmp_path / "theirs/bag", messages(count))
    assert contents(tmp_path / "ours/bag") == contents(tmp_path / "theirs/bag")


@pytest.mark.parametrize("compress", [False, True])
def test_every_message_is_there_and_every_checksum_right(tmp_path, compress):
    path, written = tmp_path / "bag/bag.mcap", messages(60)
    open_writer(path.parent, written, compress).close()
    records = StreamReader(str(path), validate_crcs=True).records
    assert [r.data for r in records if isinstance(r, Message)] == [data for *_, data in written]
    *records, footer = StreamReader(str(path), emit_chunks=True).records
    assert all(record.uncompressed_crc for record in records if isinstance(record, Chunk))
    assert isinstance(footer, Footer)
    assert footer.summary_crc == zlib.crc32(path.read_bytes()[footer.summary_start : -12])


@pytest.mark.parametrize("compress", [False, True])
def test_a_bag_that_is_never_closed_holds_all_that_was_flushed(tmp_path, compress):
    written = messages(20)
    writer = open_writer(tmp_path / "bag", written, compress)
    writer.flush()
    writer.write("a", 1, b"never flushed")
    bag = open_bag(tmp_path / "bag")
    assert [bytes(m.data) for m in bag.messages(bag.topics)] == [data for *_, data in written]
    writer.abandon()
    assert [path.name for path in (tmp_path / "bag").iterdir()] == ["bag_0.mcap"]
    assert "never closed" in open_bag(tmp_path / "bag").warnings[0]


def test_chunks_do_not_go_through_the_slow_default_compressor(tmp_path, monkeypatch):
    """Fails if a new `mcap` reaches zstandard in another way."""
    monkeypatch.delattr(zstandard, "compress")
    open_writer(tmp_path / "bag", [("a", 1, bytes(3_000_000))], compress=True).close()
    assert (tmp_path / "bag/bag.mcap").stat().st_size < 10_000
