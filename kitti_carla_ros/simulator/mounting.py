"""Spawns one of CARLA's sensors on the ego, and listens to it."""

from collections.abc import Mapping

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox
from kitti_carla_ros.simulator.world import ATTACHED_ROLE, OUR_ROLE

SEMANTIC_LIDAR = "sensor.lidar.ray_cast_semantic"
CONNECT_S = 0.1  # `listen` returns before its stream is connected
# A pinhole with a global shutter, which is what the calibration files describe.
_IDEAL_CAMERA = {
    "lens_k": 0,
    "lens_kcube": 0,
    "lens_x_size": 0,
    "lens_y_size": 0,
    "motion_blur_intensity": 0,
    "motion_blur_max_distortion": 0,
    "motion_blur_min_object_screen_size": 0,
    "gamma": 2.2,
    "shutter_speed": 1000,
}


def mount(
    session: Session,
    ego: carla.Actor,
    name: str,
    at: carla.Transform,
    attributes: Mapping[str, float],
    receipts: Inbox | None = None,
) -> tuple[carla.Sensor, Inbox]:
    """The sensor, and the inbox of its messages. `receipts` gets their frame numbers too."""
    blueprint = session.blueprints.find(name)
    ideal = {key: value for key, value in _IDEAL_CAMERA.items() if blueprint.has_attribute(key)}
    role = ATTACHED_ROLE if session.settings.attach else OUR_ROLE
    for key, value in {**ideal, **attributes, "role_name": role}.items():
        blueprint.set_attribute(key, str(value))
    sensor = session.spawn(blueprint, at, ego)
    if sensor is None:
        raise KittiCarlaError(f"the server refused to spawn {name}; its own log says why.")
    inbox = Inbox()

    def put_with_receipt(message: carla.SensorData) -> None:
        inbox.put(message)
        assert receipts is not None
        receipts.put(message.frame)

    session.listen(sensor, inbox.put if receipts is None else put_with_receipt)
    return sensor, inbox
