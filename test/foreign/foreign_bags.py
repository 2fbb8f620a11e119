"""Builds other people's bags, with outside writers: rosbags, and mcap for the ROS 1 profile."""

import dataclasses
import functools

import numpy as np
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

TF = "tf2_msgs/msg/TFMessage"
LIVOX = "livox_ros_driver2/msg/CustomMsg"
DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8, "u8": 10}


@functools.cache
def typestore(ros1):
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    point = (
        "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\n"
        "uint8 reflectivity\nuint8 tag\nuint8 line"
    )
    custom = (
        "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\n"
        "uint8[3] rsvd\nlivox_ros_driver2/CustomPoint[] points"
    )
    store.register(get_types_from_msg(point, "livox_ros_driver2/msg/CustomPoint"))
    store.register(get_types_from_msg(custom, LIVOX))
    if ros1:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
    return store


def packed(columns, order="<"):
    """Fields back to back, so that most lie at unaligned offsets."""
    dtype = [
        (name, values.dtype.newbyteorder(order), values.shape[1:])
        for name, values in columns.items()
    ]
    points = np.zeros(len(columns["x"]), dtype)
    for name, values in columns.items():
        points[name] = values
    return points


def xyz(points):
    return dict(zip("xyz", np.asarray(points, np.float32).reshape(-1, 3).T, strict=True))


class Recording:
    def __init__(self, ros1=False):
        self.ros1, self.store = ros1, typestore(ros1)
        self.messages = []  # topic, type, log time, bytes

    def make(self, msgtype, *args, **values):
        return self.store.types[msgtype.replace("/", "/msg/")](*args, **values)

    def header(self, stamp_ns, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9))
        return self.make("std_msgs/Header", *([0] if self.ros1 else []), stamp, frame)

    def add(self, topic, log_ns, message):
        serialize = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        data = bytes(serialize(message, message.__msgtype__))
        self.messages.append((topic, message.__msgtype__, int(log_ns), data))

    def cloud(
        self,
        stamp_ns,
        points,
        topic="/points",
        frame="lidar",
        rows=1,
        row_padding=0,
        log_ns=None,
        **changes,
    ):
        fields = [
            self.make(
                "sensor_msgs/PointField",
                name,
                offset,
                DATATYPES[kind.base.str[1:]],
                max(1, sum(kind.shape)),
            )
            for name, (kind, offset) in points.dtype.fields.items()
        ]
        data = np.frombuffer(points.tobytes(), np.uint8).reshape(rows, points.nbytes // rows)
        data = np.pad(data, ((0, 0), (0, row_padding)), constant_values=0xFF)
        big = any(kind.base.byteorder == ">" for kind, _ in points.dtype.fields.values())
        message = self.make(
            "sensor_msgs/PointCloud2", self.header(stamp_ns, frame), rows, len(points) // rows,
            fields, big, points.itemsize, data.shape[1], data.ravel(), True,
        )  # fmt: skip
        self.add(topic, log_ns or stamp_ns, dataclasses.replace(message, **changes))

    def livox(self, stamp_ns, points, offsets_ns):
        items = [
            self.make("livox_ros_driver2/CustomPoint", int(t), *map(float, p), 51, 0, 0)
            for t, p in zip(offsets_ns, points, strict=True)
        ]
        header, spare = self.header(stamp_ns, "lidar"), np.zeros(3, np.uint8)
        message = self.store.types[LIVOX](header, stamp_ns, len(items), 0, spare, items)
        self.add("/livox/lidar", stamp_ns, message)

    def image(
        self, topic, stamp_ns, pixels, encoding="rgb8", frame="left_optical", padding=0, **changes
    ):
        rows = np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1)
        rows = np.pad(rows, ((0, 0), (0, padding)))
        message = self.make(
            "sensor_msgs/Image", self.header(stamp_ns, frame), *pixels.shape[:2], encoding,
            int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.ravel(),
        )  # fmt: skip
        self.add(topic, stamp_ns, dataclasses.replace(message, **changes))

    def compressed(self, topic, stamp_ns, data, described, frame="left_optical"):
        header, data = self.header(stamp_ns, frame), np.frombuffer(bytes(data), np.uint8)
        self.add(topic, stamp_ns, self.make("sensor_msgs/CompressedImage", header, described, data))

    def info(
        self,
        topic,
        stamp_ns,
        size_wh,
        K,
        frame="left_optical",
        D=(),
        R=None,
        P=None,
        model="plumb_bob",
        binning=0,
        roi=(0, 0, 0, 0),
    ):
        R = np.eye(3) if R is None else R
        P = np.c_[K, np.zeros(3)] if P is None else P
        message = self.make(
            "sensor_msgs/CameraInfo", self.header(stamp_ns, frame), *size_wh[::-1], model,
            *(np.array(matrix, float).ravel() for matrix in (D, K, R, P)), binning, binning,
            self.make("sensor_msgs/RegionOfInterest", *roi, False),
        )  # fmt: skip
        self.add(topic, stamp_ns, message)

    def tf(self, stamp_ns, parent, child, T, topic="/tf"):
        position = self.make("geometry_msgs/Vector3", *T[:3, 3])
        transform = self.make("geometry_msgs/Transform", position, self._quaternion(T))
        item = self.make(
            "geometry_msgs/TransformStamped", self.header(stamp_ns, parent), child, transform
        )
        self.add(topic, stamp_ns, self.make("tf2_msgs/TFMessage", [item]))

    def static(self, parent, child, T):
        self.tf(1, parent, child, T, "/tf_static")

    def pose(self, stamp_ns, T, topic="/pose"):
        header = self.header(stamp_ns, "odom")
        self.add(topic, stamp_ns, self.make("geometry_msgs/PoseStamped", header, self._pose(T)))

    def odometry(self, stamp_ns, T, topic="/odom", child="base_link", parent="odom"):
        still = self.make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        twist = self.make("geometry_msgs/Twist", still, still)
        message = self.make(
            "nav_msgs/Odometry", self.header(stamp_ns, parent), child,
            self.make("geometry_msgs/PoseWithCovariance", self._pose(T), np.zeros(36)),
            self.make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )  # fmt: skip
        self.add(topic, stamp_ns, message)

    def imu(self, stamp_ns, gyro, accel, T_world_imu=None, topic="/imu", frame="imu"):
        oriented = T_world_imu is not None
        message = self.make(
            "sensor_msgs/Imu", self.header(stamp_ns, frame),
            self._quaternion(T_world_imu if oriented else np.eye(4)), np.full(9, oriented - 1.0),
            self.make("geometry_msgs/Vector3", *gyro), np.zeros(9),
            self.make("geometry_msgs/Vector3", *accel), np.zeros(9),
        )  # fmt: skip
        self.add(topic, stamp_ns, message)

    def fix(self, stamp_ns, geodetic, status=0, topic="/fix", frame="antenna"):
        header, state = (
            self.header(stamp_ns, frame),
            self.make("sensor_msgs/NavSatStatus", status, 1),
        )
        self.add(
            topic,
            stamp_ns,
            self.make("sensor_msgs/NavSatFix", header, state, *geodetic, np.zeros(9), 0),
        )

    def _pose(self, T):
        position = self.make("geometry_msgs/Point", *T[:3, 3])
        return self.make("geometry_msgs/Pose", position, self._quaternion(T))

    def _quaternion(self, T):
        return self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(T[:3, :3]).as_quat())

    def in_log_order(self):
        return sorted(self.messages, key=lambda message: message[2])

    def write_mcap(self, path, **options):
        with path.open("wb") as file:
            writer, channels = McapWriter(file, **options), {}
            writer.start("ros1" if self.ros1 else "ros2")
            for topic, msgtype, log_ns, data in self.in_log_order():
                if topic not in channels:
                    name = msgtype.replace("/msg/", "/") if self.ros1 else msgtype
                    schema = writer.register_schema(name, "", b"")
                    channels[topic] = writer.register_channel(
                        topic, "ros1" if self.ros1 else "cdr", schema
                    )
                writer.add_message(channels[topic], log_ns, data, log_ns)
            writer.finish()
        return path

    def write_bag(self, path, storage="SQLITE3", compression=None, messages=None):
        """A ROS 1 file, or a rosbag2 folder."""
        if self.ros1:
            writer = rosbag1.Writer(path)
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
            if compression:
                writer.set_compression(
                    rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
                )
        connections = {}
        with writer:
            for topic, msgtype, log_ns, data in messages or self.in_log_order():
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, msgtype, typestore=self.store)
                writer.write(connections[topic], log_ns, data)
        return path
