import random

import pytest
from rosbags.rosbag2.storage_mcap import McapWriter

from kitti_carla_ros.bags import writing
from kitti_carla_ros.bags.topics import TopicSpec

TOPICS = dict.fromkeys(("a", "b", "silent"), TopicSpec("std_msgs/msg/String", 1))


class Original(McapWriter):
    """As it is, but that flushing twice writes no empty chunk."""

    def close_chunk(self):
        if self.chunk.bio.tell():
            super().close_chunk()


def bag_bytes(folder, messages, compress):
    draw = random.Random(4)
    bag = writing.BagWriter(folder / "bag", "/kitti", TOPICS, compress=compress)
    for _ in range(messages):
        size = draw.choice([0, 5, 700, 26_000, 26_000, 400_000, 1_300_000])
        bag.write(draw.choice("ab"), draw.randrange(2**62), draw.randbytes(size))
        for _ in range(draw.choice([0, 0, 0, 1, 2])):
            bag.flush()
    bag.close()
    return (folder / "bag/bag.mcap").read_bytes()


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("messages", [0, 1, 60])
def test_the_bag_is_byte_for_byte_what_rosbags_writes(tmp_path, monkeypatch, messages, compress):
    ours = bag_bytes(tmp_path / "ours", messages, compress)
    monkeypatch.setattr(writing, "McapStorage", Original)
    assert ours == bag_bytes(tmp_path / "theirs", messages, compress)
