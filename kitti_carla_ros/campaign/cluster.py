"""Starts or joins Ray, with telemetry and cloud look-ups off."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.extras import require

# Stops Ray's own detection, which asks the cloud's metadata service when it finds a TPU.
NO_ACCELERATORS = {"num_gpus": 0, "resources": {"TPU": 0}}
# Drives exchange only files. This is about the least that Ray accepts.
OBJECT_STORE_BYTES = 80 << 20
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on Linux too: Ray then takes loopback as its address, where it would
    # otherwise find one by opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
}


@contextmanager
def quiet_ray() -> Iterator[Any]:
    """Yields the `ray` module, which must not have been imported before."""
    require("campaign", "ray")
    os.environ.update(_QUIET)
    # At Ray's low priority, other work starves a drive until its Traffic Manager seems to have
    # stalled. Waking it adds a step, and the drive can then not be repeated.
    os.environ.setdefault("RAY_worker_niceness", "0")
    import ray

    # Even with no dashboard and no usage reports, Ray starts its API server, which asks three
    # clouds' metadata addresses where it runs. There is no option against that.
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield ray


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Joins a Ray cluster. Without an address, starts one that ends with this process."""
    options: dict[str, Any] = {"address": address}
    if not address:
        options = NO_ACCELERATORS | {
            "address": "local",
            "include_dashboard": False,
            "object_store_memory": OBJECT_STORE_BYTES,
        }
    with quiet_ray() as ray:
        own_handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise KittiCarlaError(
                f"cannot join the Ray cluster at {address}: {error} Run this on one of its nodes, "
                "with the address that `ray start` printed."
                if address
                else f"cannot start Ray: {error}"
            ) from error
        # Ray's handler prints a C++ stack, and aborts.
        signal.signal(signal.SIGTERM, own_handler)
        try:
            yield ray
        finally:
            ray.shutdown()
