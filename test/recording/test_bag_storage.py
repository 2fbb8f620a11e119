import random
import zlib

import pytest
from mcap.records import Chunk, Footer, Message
from mcap.stream_reader import StreamReader
from rosbags.rosbag2.storage_mcap import McapWriter

from kitti_carla_ros.bags import mcap_storage, writing
from kitti_carla_ros.bags.naming import TopicSpec

TOPICS = dict.fromkeys(("a", "b", "silent"), TopicSpec("std_msgs/msg/String", 1))


class Original(McapWriter):
    """As it is, but that flushing twice writes no empty chunk."""

    def close_chunk(self):
        if self.chunk.bio.tell():
            super().close_chunk()


def write_bag(folder, messages, compress=False):
    """Returns the file, and the messages in it."""
    draw, written = random.Random(4), []
    bag = writing.BagWriter(folder / "bag", "/kitti", TOPICS, compress=compress)
    for _ in range(messages):
        written.append(draw.randbytes(draw.choice([0, 5, 700, 26_000, 26_000, 400_000, 1_300_000])))
        bag.write(draw.choice("ab"), draw.randrange(2**62), written[-1])
        for _ in range(draw.choice([0, 0, 0, 1, 2])):
            bag.flush()
    bag.close()
    return folder / "bag/bag.mcap", written


@pytest.mark.parametrize("messages", [0, 1, 60])
def test_but_for_its_checksums_the_bag_is_what_rosbags_writes(tmp_path, monkeypatch, messages):
    monkeypatch.setattr(mcap_storage.zlib, "crc32", lambda *_: 0)
    ours, _ = write_bag(tmp_path / "ours", messages)
    monkeypatch.setattr(writing, "McapStorage", Original)
    assert ours.read_bytes() == write_bag(tmp_path / "theirs", messages)[0].read_bytes()


@pytest.mark.parametrize("compress", [False, True])
def test_the_mcap_package_finds_every_message_and_every_checksum_right(tmp_path, compress):
    path, written = write_bag(tmp_path, 60, compress)
    records = StreamReader(str(path), validate_crcs=True).records
    assert [record.data for record in records if isinstance(record, Message)] == written
    *records, footer = StreamReader(str(path), emit_chunks=True).records
    assert all(record.uncompressed_crc for record in records if isinstance(record, Chunk))
    assert isinstance(footer, Footer)
    assert footer.summary_crc == zlib.crc32(path.read_bytes()[footer.summary_start : -12])
