"""Raw packets: the HDL-64E with its own calibration, and Ouster's sweeps that lack a packet."""

import json
import struct

import numpy as np
import pytest
from foreign_bags import Recording
from foreign_room import EPOCH_NS, Converted
from rosbags.typesys import get_types_from_msg

from kitti_carla_ros import KittiCarlaError
from kitti_carla_ros.bags.reading import open_bag

PACKETS, RANGE_M, FURTHER_M = 347, 10.0, 1.25
BEAMS_DEG = np.linspace(2, -23.2, 64).round(2)


def status_bytes():
    """What an S2 sends in turn: nine bytes of the time and the like, then seven of calibration."""
    values = b"UNIT#\x18\x18"
    for number, beam_deg in enumerate(BEAMS_DEG):
        laser = (number, round(100 * beam_deg), 0, round(1000 * FURTHER_M), *[0] * 7, 255)
        values += struct.pack("<BhhhhhhhhhBB", *laser).ljust(28, b"\0")
    values = values[:-7] + bytes([16, 11, 15, 12, 0, 0]).ljust(26, b"\0") + struct.pack("<H", 1820)
    clock = list(zip(b"HMSDNYGTV", (12, 5, 40, 14, 11, 23, 0, 33, 34), strict=True))
    for at in range(0, len(values), 7):
        yield from (*clock, *zip(b"1234567", values[at : at + 7], strict=True))


def velodyne_bag(turns, banks=(0xEEFF, 0xDDFF), last=None, packet_us=288):
    bag, status = Recording(), list(status_bytes())
    packet = "builtin_interfaces/Time stamp\nuint8[1206] data"
    scan = "std_msgs/Header header\nvelodyne_msgs/VelodynePacket[] packets"
    bag.store.register(get_types_from_msg(packet, "velodyne_msgs/msg/VelodynePacket"))
    bag.store.register(get_types_from_msg(scan, "velodyne_msgs/msg/VelodyneScan"))
    returns = struct.pack("<HB", round(RANGE_M / 0.002), 80) * 32
    for turn in range(turns):
        packets = []
        for number in range(turn * PACKETS, (turn + 1) * PACKETS):
            azimuths = (6 * number + np.arange(12) // 2) * 6000 // PACKETS % 36000
            data = b"".join(
                struct.pack("<HH", banks[k % 2], azimuths[k]) + returns for k in range(12)
            )
            tail = (0x37, last) if last else status[number % len(status)]
            data += struct.pack("<IBB", 800_123_456 + number * packet_us, *tail)
            header = bag.header(EPOCH_NS + number * packet_us * 1000, "velodyne")
            data = np.frombuffer(data, np.uint8)
            packets.append(bag.make("velodyne_msgs/VelodynePacket", header.stamp, data))
        message = bag.make("velodyne_msgs/VelodyneScan", header, packets)
        bag.add("/velodyne_packets", EPOCH_NS + (turn + 1) * PACKETS * packet_us * 1000, message)
    return bag


def calibration_file(path, beams_deg=BEAMS_DEG):
    if path.suffix == ".xml":
        lasers = "".join(
            f"<item><px><id_>{number}</id_><rotCorrection_>0</rotCorrection_><vertCorrection_>"
            f"{beam_deg}</vertCorrection_><distCorrection_>{100 * FURTHER_M}</distCorrection_>"
            "</px></item>"
            for number, beam_deg in enumerate(beams_deg)
        )
        database = f"<DB><distLSB_>0.2</distLSB_><points_>{lasers}</points_></DB>"
        path.write_text(f"<boost_serialization>{database}</boost_serialization>")
    else:
        same = {"rot_correction": 0, "dist_correction": FURTHER_M}
        lasers = [
            {"laser_id": number, "vert_correction": beam, **same}
            for number, beam in enumerate(np.radians(beams_deg).tolist())
        ]
        path.write_text(json.dumps({"lasers": lasers}))
    return path


def assert_calibrated(result, turns):
    assert [len(scan) for scan in result.scans] == [PACKETS * 12 * 32] * turns
    ranges_m = np.linalg.norm(result.scans[0][:, :3], axis=1)
    np.testing.assert_allclose(ranges_m, RANGE_M + FURTHER_M, atol=1e-3)
    beams_deg = np.degrees(np.arcsin(result.scans[0][:, 2] / ranges_m)).reshape(64, -1)
    assert np.abs(beams_deg - BEAMS_DEG[:, None]).max() < 0.01


@pytest.mark.parametrize(
    "name, packet_us, model", [("db.xml", 288, "HDL-64E-S2"), ("64e.yaml", 346, "HDL-64E-S3")]
)
def test_an_hdl64e_converts_with_its_file(name, packet_us, model, tmp_path):
    bag = velodyne_bag(2, packet_us=packet_us)
    with pytest.raises(KittiCarlaError, match=f"{model}.*--velodyne-calibration"):
        Converted(bag, tmp_path)
    result = Converted(bag, tmp_path, velodyne_calibration=calibration_file(tmp_path / name))
    assert model in result.plan
    assert_calibrated(result, 2)
    with pytest.raises(KittiCarlaError, match="other choices"):
        other = calibration_file(tmp_path / name, BEAMS_DEG + 1)
        Converted(bag, tmp_path, velodyne_calibration=other)


def test_an_hdl64e_converts_with_the_calibration_in_its_packets(tmp_path):
    assert_calibrated(Converted(velodyne_bag(13), tmp_path, every=13), 1)


@pytest.mark.parametrize("name", ["db.xml", "32.yaml"])
def test_another_models_file_is_refused(name, tmp_path):
    path = calibration_file(tmp_path / name, BEAMS_DEG[:32])
    with pytest.raises(KittiCarlaError, match="lists 32 lasers"):
        Converted(velodyne_bag(1), tmp_path, velodyne_calibration=path)


def test_a_model_byte_that_two_models_share_needs_the_flag(tmp_path):
    bag = velodyne_bag(2, banks=(0xEEFF, 0xEEFF), last=0x23)
    with pytest.raises(KittiCarlaError, match="--velodyne-model with one of VLP-32A, VLP-32B"):
        Converted(bag, tmp_path)
    with pytest.raises(KittiCarlaError, match=r"cannot be decoded \(Expected model"):
        Converted(bag, tmp_path, velodyne_model="VLP-16")
    assert len(Converted(bag, tmp_path, velodyne_model="vlp32b").scans) == 2


def ouster_bag(data_dir, lost):
    real, bag = open_bag(data_dir / "bags/packets_only/ouster_512x10_raw.bag"), Recording(True)
    for topic, log_ns, data in real.messages(real.topics):
        bag.messages.append((topic, real.topics[topic].msgtype, log_ns, bytes(data)))
    packets = [message for message in bag.messages if message[0].endswith("lidar_packets")]
    # The next frame's packets end this one. A frame's number follows the packet's type.
    for topic, kind, log_ns, data in packets[:8]:
        number = struct.pack("<H", struct.unpack_from("<H", data, 6)[0] + 1)
        bag.messages.append((topic, kind, log_ns + 10**8, data[:6] + number + data[8:]))
    for index in lost:
        bag.messages.remove(packets[index])
    return bag


def test_an_ouster_sweep_that_lacks_a_packet_is_kept(data_dir, tmp_path):
    pytest.importorskip("ouster.sdk.core")
    whole = Converted(ouster_bag(data_dir, []), tmp_path / "whole")
    lossy = Converted(ouster_bag(data_dir, [9]), tmp_path / "lossy")
    assert "1 sweep(s) lack a few" in lossy.plan and "lack" not in whole.plan
    kept, every = ({row.tobytes() for row in result.scans[0]} for result in (lossy, whole))
    assert kept < every and len(kept) > 0.93 * len(every)
    with pytest.raises(KittiCarlaError, match="no sweep has 90% of its packets"):
        Converted(ouster_bag(data_dir, range(5, 15)), tmp_path / "torn")
