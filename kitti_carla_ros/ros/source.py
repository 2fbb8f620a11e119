"""What the bridge and the player share: their settings, their pace, and its controls."""

import logging
import math
import socket
import uuid
from collections import deque
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from kitti_carla_ros.core.timing import START_NS, Timing
from kitti_carla_ros.pipeline.backpressure import Producer
from kitti_carla_ros.pipeline.outlet import Topics, domain_taken, require_no_other_clock, ros_domain
from kitti_carla_ros.pipeline.pacing import Pacer
from kitti_carla_ros.recorded.topics import data_topics
from kitti_carla_ros.ros.displays import diagnostics
from kitti_carla_ros.ros.fastdds_profile import users_history_limit
from kitti_carla_ros.ros.runtime import Runtime
from kitti_carla_ros.settings.arguments import FIELDS, Options
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.yaml_models import flattened, suggestion

log = logging.getLogger(__name__)

_PACE = "live.real_time_factor"
_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")


class SourceNode:
    """Claims the ROS domain, and gives a drive or a player its outlet."""

    def __init__(
        self, runtime: Runtime, options: Options, settings: Settings, timing: Timing, consumers: str
    ) -> None:
        """`consumers` is the default for that parameter."""
        self._runtime, self._timing, node = runtime, timing, runtime.node
        self._claim = _claim_domain(runtime)
        self.sweeps_lacking_images: Callable[[], int] = lambda: 0
        names = (options.consumers or consumers).replace(",", " ").split()
        producer = Producer(runtime, options.run or uuid.uuid4().hex, names, settings)
        self._pacer = pacer = Pacer(runtime, producer, settings, timing)
        self.outlet = Topics(runtime, producer, pacer)
        self._declare(settings)
        _warn_of_short_history(settings, timing)
        self._serve("pause", lambda: pacer.begun)
        self._serve("resume", lambda: None)
        self._serve("step", lambda: max(pacer.pause_at or 0, pacer.begun) + 1)
        self._history = deque([(runtime.now_s(), 0)], maxlen=3)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        node.create_timer(1.0, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _declare(self, settings: Settings) -> None:
        """Shows the settings as typed parameters. Only the pace can change during a drive."""
        runtime = self._runtime
        for name in runtime.node.get_parameters_by_prefix(""):
            # Not an error, since a parameter file may serve other nodes too.
            if name not in FIELDS and not name.startswith(_ROS_OWN):
                log.warning(
                    "%s is not a setting, and is ignored. %s", name, suggestion(name, FIELDS)
                )
        values = flattened(settings.model_dump(mode="json", exclude={"format_version"}))
        for name, value in (values | {_PACE: self._pacer.real_time_factor}).items():
            if value not in (None, []):  # ROS has no type for these
                runtime.declare(name, value, settable=name == _PACE)
        runtime.node.add_on_set_parameters_callback(self._on_parameters)

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        for factor in (parameter.value for parameter in parameters if parameter.name == _PACE):
            if type(factor) not in (int, float) or not 0 <= factor < math.inf:
                return SetParametersResult(reason="write 0 for no limit, or a positive number")
            self._pacer.real_time_factor = factor
        return SetParametersResult(successful=True)

    def _serve(self, name: str, pause_at: Callable[[], int | None]) -> None:
        def answer(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            self._pacer.pause_at = sweeps = pause_at()
            state = "running" if sweeps is None else f"pausing after {sweeps} sweeps"
            response.success, response.message = True, state
            return response

        self._runtime.node.create_service(Trigger, name, answer)

    def _report(self) -> None:
        now, pacer, timing = self._runtime.now_s(), self._pacer, self._timing
        self._history.append((now, pacer.sweeps))
        (then, sweeps_then), lacking = self._history[0], self.sweeps_lacking_images()
        rate_hz = (pacer.sweeps - sweeps_then) / (now - then)
        values: dict[str, object] = {
            "sweeps": pacer.sweeps,
            "sweeps_per_wall_second": f"{rate_hz:.2f}",
            "ticks_per_wall_second": f"{rate_hz * timing.ticks_per_sweep:.0f}",
            "real_time_factor": f"{rate_hz * timing.sweep_ns / 1e9:.3f}",
            "paused": pacer.paused,
            "sweeps_lacking_images": lacking,
        }
        fault = "the server dropped images" if lacking else ""
        stamp_ns = START_NS + pacer.sweeps * timing.sweep_ns
        self._diagnostics.publish(diagnostics(stamp_ns, "bridge", fault, values))


def _claim_domain(runtime: Runtime) -> socket.socket:
    """Two sources of /clock and /tf in one domain would mix. Keep the result open."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        # An abstract name is taken at once, and goes with the process however that ends.
        claim.bind(f"\0kitti_carla/domain/{ros_domain()}")
    except OSError:
        raise domain_taken() from None
    require_no_other_clock(runtime)
    return claim


def _warn_of_short_history(settings: Settings, timing: Timing) -> None:
    deepest = max(spec.depth for spec in data_topics(settings.rig, timing).values())
    if (limit := users_history_limit()) and limit < deepest:
        log.warning(
            "Your Fast DDS profile keeps %d messages a topic, and a busy machine needs %d or "
            "frames are lost. Raise its max_samples_per_instance, or leave that out.",
            limit,
            deepest,
        )
