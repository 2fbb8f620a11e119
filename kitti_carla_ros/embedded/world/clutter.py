"""Random roadside objects that a detector could mistake for a car or a person."""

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
    """A random object, which stands on the origin and is longest along x."""
    kind = rng.integers(len(_BLOCKS) + 8)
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
    if kind < len(_BLOCKS) + 5:
        return _young_tree(rng)
    return _post(rng)


def _young_tree(rng: np.random.Generator) -> Array:
    """A sapling. A scan that ends below its crown shows something of a person's size."""
    top = np.r_[rng.normal(0, 0.1, 2), rng.uniform(1.2, 3.0)]
    trunk = mesh.tube((0, 0, -0.5), top, rng.uniform(0.05, 0.3), props.BARK)
    crown = props.foliage(rng, top + np.array([0, 0, 0.3]), rng.uniform(0.4, 1.0))
    return mesh.join([trunk, crown])


def _post(rng: np.random.Generator) -> Array:
    """A bollard, a pillar or a pole. Every other one carries a sign or a box."""
    top, radius = rng.uniform((0.8, 0.03), (3.0, 0.2))
    parts = [mesh.tube((0, 0, -0.5), (0, 0, top), radius, props.STEEL)]
    if rng.random() < 0.5:
        x, y, z = rng.uniform((0.15, 0.02, 0.3), (0.4, 0.2, 0.9))
        parts.append(mesh.box((-x, -y, top - z), (x, y, top), props.STEEL))
    return mesh.join(parts)
