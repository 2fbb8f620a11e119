"""Small datasets, made from the stored bags."""

from pathlib import Path

from kitti_carla_ros import convert_bag
from kitti_carla_ros.check.folder import check_folder

BAG = Path(__file__).parent / "formats/bag_1"
EVERY_LAYOUT = "all,nuscenes,rosbag"
TABLES = "nuscenes/v1.0-trainval"
IMU = "raw/1970_01_01/1970_01_01_drive_0000_sync/imu/imu"


def convert(out, layouts=EVERY_LAYOUT, **options):
    convert_bag(BAG, out, layouts=layouts, **options)
    return out


def found(folder, level="fault", check=None):
    findings = (finding for log in check_folder(folder).logs for finding in log.findings)
    return [f.text for f in findings if f.level == level and check in (None, f.check)]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 | 1])


def empty(path):
    path.write_bytes(b"")
