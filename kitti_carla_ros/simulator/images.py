"""Decodes CARLA's BGRA images into colour, depth, classes and instances."""

import carla
import cv2
import numba
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.simulator.identities import (
    ObjectBoxes,
    instance_containing,
    is_object,
    outside_m,
)

_DEPTH_M_PER_STEP = 1000 / (2**24 - 1)
# Limbs and mirrors stick out of a box, but not this far.
_SAME_OBJECT_M = 1.0


def _bgra(image: carla.Image) -> Array:
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)


def rgb_of(image: carla.Image) -> Array:
    return np.asarray(cv2.cvtColor(_bgra(image), cv2.COLOR_BGRA2RGB))


def depth_of(image: carla.Image) -> Array:
    """Metres along the optical axis; the sky reads 1000."""
    return np.asarray(_decode_depth(_bgra(image).view("<u4")[..., 0].ravel())).reshape(
        image.height, -1
    )


def classes_of(image: carla.Image, class_table: Array) -> Array:
    return np.asarray(cv2.LUT(cv2.extractChannel(_bgra(image), 2), class_table))


def instances_of(
    image: carla.Image,
    class_table: Array,
    depth_m: Array,
    K: Array,
    T_map_optical: Array,
    boxes: ObjectBoxes,
    actor_ids: Array,
) -> Array:
    """Each pixel's instance id. `actor_ids` (N,) goes with `boxes`, and is 0 for scenery.

    The server's ids are actor ids only for actors and only from 0.9.16, and can collide. So one is
    believed only where the pixel lies at that actor's box; elsewhere the boxes alone decide.
    """
    box_of_id = np.full(2**16, -1, np.int64)
    box_of_id[actor_ids & 0xFFFF] = np.arange(len(actor_ids))
    box_of_id[0] = -1
    return np.asarray(
        _label(_bgra(image), class_table, depth_m, K, T_map_optical, boxes, box_of_id)
    )


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _decode_depth(pixels: Array) -> Array:
    depth_m = np.empty(len(pixels), np.float32)
    for i in range(len(pixels)):
        blue, green, red = pixels[i] & 255, pixels[i] >> 8 & 255, pixels[i] >> 16 & 255
        depth_m[i] = np.int32(red | green << 8 | blue << 16) * _DEPTH_M_PER_STEP
    return depth_m


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _label(
    bgra: Array,
    class_table: Array,
    depth_m: Array,
    K: Array,
    T: Array,
    boxes: ObjectBoxes,
    box_of_id: Array,
) -> Array:
    instances = np.zeros(depth_m.shape, np.uint16)
    for v in range(depth_m.shape[0]):
        for u in range(depth_m.shape[1]):
            if not is_object(class_table[bgra[v, u, 2]]):
                continue
            c = np.float64(depth_m[v, u])
            a, b = (u - K[0, 2]) / K[0, 0] * c, (v - K[1, 2]) / K[1, 1] * c
            x = T[0, 0] * a + T[0, 1] * b + T[0, 2] * c + T[0, 3]
            y = T[1, 0] * a + T[1, 1] * b + T[1, 2] * c + T[1, 3]
            z = T[2, 0] * a + T[2, 1] * b + T[2, 2] * c + T[2, 3]
            k = box_of_id[bgra[v, u, 1] + 256 * np.int64(bgra[v, u, 0])]
            if k >= 0 and outside_m(boxes, k, x, y, z) < _SAME_OBJECT_M:
                instances[v, u] = boxes.instances[k]
            else:
                instances[v, u] = instance_containing(boxes, x, y, z)
    return instances
