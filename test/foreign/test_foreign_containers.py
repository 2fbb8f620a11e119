import gc
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from foreign_bags import Recording
from foreign_room import Converted, add_camera, drive
from mcap.writer import CompressionType, IndexType

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.core.errors import KittiCarlaError


def stored(path, topics=None):
    bag = open_bag(path)
    messages = bag.messages(topics or bag.topics)
    return [(m.topic, bag.topics[m.topic].msgtype, m.log_ns, bytes(m.data)) for m in messages]


def without_metadata(folder):
    (folder / "metadata.yaml").unlink()
    return folder


def split(bag, folder, suffix):
    """Eleven files, so that sorting their names as text would misplace the last."""
    folder.mkdir()
    messages = bag.in_log_order()
    for index, places in enumerate(np.array_split(range(len(messages)), 11)):
        part = Recording(bag.ros1)
        part.messages = messages[places[0] : places[-1] + 1]
        write = part.write_bag if suffix == "bag" else part.write_mcap
        write(folder / f"run_{index}.{suffix}")
    return folder


CONTAINERS = {
    "ros1": lambda bag, path: bag.write_bag(path.with_suffix(".bag")),
    "ros1 bz2": lambda bag, path: bag.write_bag(path.with_suffix(".bag"), compression="BZ2"),
    "ros1 lz4": lambda bag, path: bag.write_bag(path.with_suffix(".bag"), compression="LZ4"),
    "ros1 split": lambda bag, path: split(bag, path, "bag"),
    "ros1 profile": lambda bag, path: bag.write_mcap(path),
    "sqlite": lambda bag, path: bag.write_bag(path),
    "sqlite bare": lambda bag, path: next(bag.write_bag(path).glob("*.db3")),
    "sqlite zstd file": lambda bag, path: bag.write_bag(path, compression="FILE"),
    "sqlite zstd message": lambda bag, path: without_metadata(
        bag.write_bag(path, compression="MESSAGE")
    ),
    "mcap": lambda bag, path: bag.write_bag(path, "MCAP"),
    "mcap zstd file": lambda bag, path: bag.write_bag(path, "MCAP", "FILE"),
    "mcap zstd chunks": lambda bag, path: bag.write_bag(path, "MCAP", "STORAGE"),
    "mcap split": lambda bag, path: split(bag, path, "mcap"),
    "mcap lz4": lambda bag, path: bag.write_mcap(
        path, compression=CompressionType.LZ4, chunk_size=999
    ),
    "mcap unchunked": lambda bag, path: bag.write_mcap(path, use_chunking=False),
    "mcap no summary": lambda bag, path: bag.write_mcap(
        path,
        index_types=IndexType.NONE,
        repeat_channels=False,
        repeat_schemas=False,
        use_statistics=False,
        use_summary_offsets=False,
    ),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_dataset(name, tmp_path):
    bag = add_camera(drive(ros1=name.startswith("ros1")))
    (plain := tmp_path / "plain").mkdir()
    written = CONTAINERS[name](bag, plain / "bag")
    path = plain.rename(tmp_path / "a b?#%") / written.relative_to(plain)
    assert sorted(stored(path)) == sorted(bag.messages)
    assert stored(path, ["/points"]) == [m for m in bag.messages if m[0] == "/points"]
    assert (open_bag(path).warnings, open_bag(path).topics["/points"].count) == ([], 3)
    result = Converted(path, tmp_path)
    assert len(result.files("image_2")) == 3
    assert result.wall_error_m(50_000_000) < 0.01


def notes(count=12, size=20):
    bag, rng = Recording(), np.random.default_rng(1)
    for index in range(count):
        text = rng.bytes(size).hex()
        bag.add(f"/note{index % 2}", index, bag.make("std_msgs/String", text))
    return bag


@pytest.mark.parametrize("chunking", [True, False])
def test_an_mcap_cut_at_any_byte_yields_exactly_its_whole_messages(chunking, tmp_path):
    bag, path = notes(8), tmp_path / "cut.mcap"
    options = {"compression": CompressionType.NONE, "chunk_size": 200, "use_chunking": chunking}
    data = bag.write_mcap(path, **options).read_bytes()
    with path.open("r+b") as file:
        for size in reversed(range(len(data))):
            file.truncate(size)
            assert stored(path) == [m for m in bag.messages if m[3] in data[:size]]
            assert "cut off" in open_bag(path).warnings[0]


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_a_cut_compressed_mcap_yields_every_whole_chunk(compression, tmp_path):
    bag, path = notes(8), tmp_path / "cut.mcap"
    size = bag.write_mcap(path, compression=compression, chunk_size=200).stat().st_size
    counts = []
    with path.open("r+b") as file:
        for cut in reversed(range(size)):
            file.truncate(cut)
            messages = stored(path)
            assert messages == bag.messages[: len(messages)]
            counts.append(len(messages))
    assert counts == sorted(counts, reverse=True)
    assert counts[0] == 8 and len(set(counts)) > 3


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_half_a_large_compressed_chunk_still_yields_messages(compression, tmp_path):
    bag, path = notes(40, 10_000), tmp_path / "cut.mcap"
    data = bag.write_mcap(path, compression=compression).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    messages = stored(path)
    assert len(messages) >= 12 and messages == bag.messages[: len(messages)]


def test_blocks_left_empty_by_a_power_cut_are_no_damage(tmp_path):
    bag, path = notes(), tmp_path / "cut.mcap"
    data = bag.write_mcap(path, use_chunking=False).read_bytes()
    last = bag.messages[7][3]
    path.write_bytes(data[: data.index(last) + len(last)] + bytes(5000))
    assert stored(path) == bag.messages[:8]


@pytest.mark.parametrize("closed", [True, False])
def test_no_damaged_byte_loses_or_changes_a_message_in_silence(closed, tmp_path):
    bag, path = notes(6), tmp_path / "bad.mcap"
    data = bag.write_mcap(path, compression=CompressionType.NONE, chunk_size=200).read_bytes()
    data = data if closed else data[:-10]
    refused = 0
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        try:
            messages = stored(path, ["/note1"])
        except KittiCarlaError:
            refused += 1
        else:
            assert messages == bag.messages[1::2], at
    assert refused > len(data) / 3


def test_a_finished_mcap_opens_without_a_scan_and_skips_other_topics_chunks(tmp_path):
    bag, path = notes(), tmp_path / "bag.mcap"
    data = bag.write_mcap(path, compression=CompressionType.NONE, chunk_size=1).read_bytes()
    path.write_bytes(data.replace(bag.messages[4][3], bytes(len(bag.messages[4][3]))))
    assert stored(path, ["/note1"]) == bag.messages[1::2]
    with pytest.raises(KittiCarlaError, match="fails its checksum"):
        stored(path, ["/note0"])


def test_a_chunk_over_the_limit_is_refused_unread(tmp_path):
    path = notes().write_mcap(tmp_path / "bag.mcap")
    data = bytearray(path.read_bytes())
    chunk_at = 17 + struct.unpack_from("<Q", data, 9)[0]
    struct.pack_into("<Q", data, chunk_at + 9 + 16, 1 << 40)
    path.write_bytes(data)
    with pytest.raises(KittiCarlaError, match="limit of 1 GiB"):
        stored(path)


def test_streams_of_one_bag_are_independent(tmp_path):
    bag = open_bag(notes().write_mcap(tmp_path / "bag.mcap", chunk_size=100))
    pairs = zip(bag.messages(["/note0"]), bag.messages(["/note1"]), strict=True)
    assert [(a.log_ns, b.log_ns) for a, b in pairs] == [(i, i + 1) for i in range(0, 12, 2)]


def test_a_killed_sqlite_recorders_log_is_read(tmp_path):
    bag = notes()
    folder = without_metadata(bag.write_bag(tmp_path / "bag"))
    database = sqlite3.connect(next(folder.glob("*.db3")), isolation_level=None)
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, 99, x'0001')")
    killed = shutil.copytree(folder, tmp_path / "killed")
    database.close()
    assert [m[2] for m in stored(killed)] == [*range(12), 99]


def test_a_listed_file_that_is_missing_is_named_and_no_listed_path_is_followed(tmp_path):
    folder = split(notes(), tmp_path / "bag", "mcap")
    notes().write_mcap(tmp_path / "outside_0.mcap")
    names = [f"run_{index}.mcap" for index in range(11)] + ["../outside_0.mcap"]
    (folder / "metadata.yaml").write_text(
        f"rosbag2_bagfile_information:\n  relative_file_paths: {names}"
    )
    (folder / "run_5.mcap").unlink()
    assert [w.split()[0] for w in open_bag(folder).warnings] == ["'run_5.mcap'", "'outside_0.mcap'"]
    assert len(stored(folder)) == 11


def test_unpacked_files_are_removed(tmp_path, monkeypatch):
    path = notes().write_bag(tmp_path / "bag", compression="FILE")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    bag = open_bag(path)
    assert list(scratch.iterdir())
    del bag
    gc.collect()
    assert not list(scratch.iterdir())


def test_what_is_no_single_bag_is_refused_with_the_reason(tmp_path):
    (tmp_path / "text.bag").write_text("hello")
    notes().write_mcap(tmp_path / "one.mcap")
    (tmp_path / "empty").mkdir()
    data = drive(ros1=True).write_bag(tmp_path / "whole.bag").read_bytes()
    (tmp_path / "cut.bag").write_bytes(data[: len(data) // 2])
    reasons = {
        "absent": "does not exist",
        "text.bag": "is not a bag",
        "empty": "holds no .mcap",
        ".": "several bags",
        "cut.bag": "rosbag reindex",
    }
    for name, reason in reasons.items():
        with pytest.raises(KittiCarlaError, match=reason):
            open_bag(tmp_path / name)


@pytest.mark.parametrize("stated", ["", "CDR"])
def test_a_serialization_that_a_script_left_blank_is_cdr(stated, tmp_path):
    folder = drive().write_bag(tmp_path / "in")
    with closing(sqlite3.connect(next(folder.glob("*.db3")))) as database, database:
        database.execute("UPDATE topics SET serialization_format = ?", [stated])
    assert Converted(folder, tmp_path).wall_error_m(49_750_000) < 0.01
