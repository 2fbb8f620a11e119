"""Records in the test's own process, which spares starting four others where DDS is no subject."""

from kitti_carla_ros.pipeline.direct import record_directly
from kitti_carla_ros.settings.drive import load_settings


def record_here(out, settings):
    """As `drives.record`, but a refusal is raised."""
    assert record_directly(load_settings(settings), out) == 0
    return out
