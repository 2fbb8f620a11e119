"""The two functions that our nodes call, for structured arrays only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

# By PointField.datatype.
_FORMATS = ("", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")


def create_cloud(header: Header, fields: Sequence[PointField], points: NDArray[Any]) -> PointCloud2:
    cloud = PointCloud2(header=header, fields=fields, height=1, width=len(points))
    cloud.point_step, cloud.row_step = points.itemsize, points.nbytes
    cloud.data.frombytes(points.view(np.uint8).data)
    return cloud


def read_points(cloud: PointCloud2) -> NDArray[Any]:
    order = ">" if cloud.is_bigendian else "<"
    layout: Any = {
        "names": [field.name for field in cloud.fields],
        "formats": [order + _FORMATS[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    return np.frombuffer(cloud.data, np.dtype(layout), cloud.width * cloud.height)
