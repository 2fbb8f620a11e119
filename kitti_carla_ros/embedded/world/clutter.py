"""What fills a lived-in street, and is easily taken for a car or a person. No two are alike."""

import numpy as np

from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.world import mesh, props
from kitti_carla_ros.embedded.world.mesh import Look, Material, Tag

_GREYS = [(70, 84, 72), (120, 122, 126), (168, 160, 148), (60, 62, 70)]
# Each kind's tag, and its least and greatest length, width and height.
_BLOCKS = [
    (Tag.STATIC, (0.5, 0.5, 0.9), (0.8, 0.8, 1.2)),  # a bin
    (Tag.STATIC, (0.8, 0.3, 0.8), (1.6, 1.1, 1.6)),  # a cabinet
    (Tag.STATIC, (2.2, 1.8, 2.1), (6.0, 3.0, 2.9)),  # a shed
    (Tag.WALL, (2.0, 0.2, 0.4), (12.0, 0.4, 2.0)),
    (Tag.VEGETATION, (2.0, 0.7, 0.7), (12.0, 1.8, 2.2)),  # a hedge
    (Tag.VEGETATION, (2.0, 0.7, 0.7), (6.0, 2.0, 1.8)),
]


def roadside_thing(rng: np.random.Generator) -> Array:
    """It stands on the origin, and is longest along x."""
    kind = rng.integers(len(_BLOCKS) + 5)
    if kind < len(_BLOCKS):
        tag, least, most = _BLOCKS[kind]
        length, width, height = rng.uniform(least, most)
        look = Look(tag, Material.PLAIN, _GREYS[rng.integers(len(_GREYS))])
        if tag == Tag.VEGETATION:
            look = Look(tag, Material.FOLIAGE, (70, 110, 56))
        return mesh.box((-length / 2, -width / 2, -0.5), (length / 2, width / 2, height), look)
    if kind < len(_BLOCKS) + 3:
        bush = props.bush(rng)
        stretched = mesh.corners(bush) * rng.uniform((0.4, 0.4, 0.5), (2.8, 1.4, 2.4))
        bush[:, : mesh.UV] = stretched.reshape(-1, 9)
        return bush
    top, radius = rng.uniform((0.8, 0.04), (3.0, 0.2))
    return mesh.tube((0, 0, -0.5), (0, 0, top), radius, props.STEEL)
