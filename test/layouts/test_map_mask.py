"""nuScenes' map, as Pillow reads it."""

import io
import time

import numpy as np
from PIL import Image

from kitti_carla_ros.datasets.nuscenes.map_mask import MapMask


def diagonal(length_m):
    """A mask with a road along the diagonal, and the places on it."""
    mask, places = MapMask(), np.linspace((-130, -170, 0), (length_m, length_m, 0), 400)
    mask.add(places)
    return mask, places


def test_the_pixels_are_the_cells_that_hold_a_point():
    mask, places = diagonal(200)
    mask.add(np.array([[-220.2, 290.1, 0], [299.9, 290.1, 0], [500, 0, 0]]))  # the last is outside
    pixels = np.asarray(Image.open(io.BytesIO(mask.png(places))))
    expected = np.zeros((1140, 1060), np.uint8)
    points = np.r_[places[:, :2], [[-220.2, 290.1], [299.9, 290.1]]]
    x, y = np.floor((points - (-230, -270)) / 0.5).astype(int).T
    expected[y, x] = 255
    np.testing.assert_array_equal(pixels, expected[::-1].repeat(5, 0).repeat(5, 1))


def test_the_work_follows_the_way_and_not_the_area():
    def seconds(length_m):
        mask, places = diagonal(length_m)
        start = time.process_time()
        mask.png(places)
        return time.process_time() - start

    assert seconds(6000) < 30 * seconds(300)  # 10 times the side


def test_a_map_that_the_devkit_could_not_load_is_left_blank():
    mask, places = diagonal(50_000)
    assert not mask.fits(places) and Image.open(io.BytesIO(mask.png(places))).size == (5, 5)
