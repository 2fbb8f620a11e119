"""Publishers that can leave a frozen or killed subscriber behind.

Until a dead process's lease runs out, 20 s by default, Fast DDS creates its shared-memory port anew
for every packet, which takes a third off a drive's rate. A publisher cannot drop a subscriber, but
a new DDS participant never discovers a dead one. So the publishers move to one.
"""

import logging
import resource
import time
from collections.abc import Callable, Iterable, Mapping

from rclpy.context import Context
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile

from kitti_carla_ros.core.assembly import WINDOW_SWEEPS

log = logging.getLogger(__name__)

# The symptom: each such packet costs some 30 page faults. A sound sweep has hardly any, but for
# single ones that touch a new buffer, and the first ones, which fill the histories.
_SUSPECT_FAULTS, _SUSPECT_SWEEPS = 500, 3
_WARM_UP_SWEEPS = WINDOW_SWEEPS + 3
# Discovery mostly takes 0.2 s, but can wait for a process's next announcement, which is every 3 s.
_QUICK_DISCOVERY_S, _SLOW_DISCOVERY_S = 0.5, 4.5
_PARTICIPANT_BYTES = 12  # with which the id of each of its subscriptions begins

Specs = Mapping[str, tuple[type, QoSProfile | int]]


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt


class _Home:
    """One set of publishers: on the given node, or `apart` from it in a participant of its own."""

    def __init__(self, node: Node, specs: Specs, apart: bool) -> None:
        self._context = Context() if apart else None
        self._node = node
        names = {topic: node.resolve_topic_name(topic) if apart else topic for topic in specs}
        if self._context is not None:
            self._context.init(initialize_logging=False)
            self._node = Node(
                f"{node.get_name()}_outputs",
                namespace=node.get_namespace(),
                context=self._context,
                use_global_arguments=False,  # they would rename it; `names` are remapped already
                enable_rosout=False,
                start_parameter_services=False,
            )
        self.publishers = {
            topic: self._node.create_publisher(msgtype, names[topic], qos)
            for topic, (msgtype, qos) in specs.items()
        }
        self.made_at = time.monotonic()

    def subscribers(self) -> list[int]:
        return [publisher.get_subscription_count() for publisher in self.publishers.values()]

    def subscriptions(self, topics: Iterable[str]) -> set[bytes]:
        """The ids of those that its participant has discovered."""
        found = map(self._node.get_subscriptions_info_by_topic, topics)
        return {bytes(info.endpoint_gid) for infos in found for info in infos}

    def close(self) -> None:
        for publisher in self.publishers.values():
            self._node.destroy_publisher(publisher)
        if self._context is not None:
            self._node.destroy_node()
            self._context.shutdown()


class MovablePublishers:
    def __init__(self, node: Node, specs: Specs, others: Iterable[str]) -> None:
        """`others` are the topics that the same thread publishes from `node` itself."""
        self._node, self._specs = node, specs
        self._topics = [node.resolve_topic_name(topic) for topic in (*specs, *others)]
        self._known: set[bytes] = set()
        self._home = _Home(node, specs, apart=False)
        self._next: _Home | None = None
        self._faults = _page_faults()
        self._sweeps_here = self._suspect = 0
        self._patience = _SUSPECT_SWEEPS

    @property
    def publishers(self) -> dict[str, Publisher]:
        return self._home.publishers

    def after_sweep(self, consumers: int, drain: Callable[[], bool]) -> bool:
        """On the thread that publishes. Returns whether `publishers` are now others.

        `drain` waits until the `consumers` have all that was sent, and says whether they do.
        """
        faults, self._faults = self._faults, _page_faults()
        self._sweeps_here += 1
        suspect = self._sweeps_here > _WARM_UP_SWEEPS and self._faults - faults >= _SUSPECT_FAULTS
        self._suspect = self._suspect + 1 if suspect else 0
        if self._next is None:
            if self._suspect >= self._patience:
                self._prepare()
            return False
        # Meanwhile the old publishers go on, so that the living subscribers miss nothing.
        if not self._has_found_the_living(self._next):
            return False
        new, self._next = self._next, None
        living, known = new.subscribers(), self._home.subscribers()
        some_dead = any(now < before for now, before in zip(living, known, strict=True))
        if not (some_dead and max(living) >= consumers and drain()):
            new.close()
            self._back_off()
            return False
        log.info("A subscriber has frozen or died; the drive goes on without it.")
        self._home.close()
        self._home = new
        self._sweeps_here, self._suspect, self._patience = 0, 0, _SUSPECT_SWEEPS
        return True

    def close(self) -> None:
        """Or the participant's shared memory would outlive the process."""
        if self._next is not None:
            self._next.close()
        self._home.close()

    def _has_found_the_living(self, new: _Home) -> bool:
        """One process is known to be dead. A second that is absent may be merely slow to answer."""
        self._known |= self._home.subscriptions(self._topics)
        absent = {gid[:_PARTICIPANT_BYTES] for gid in self._known - new.subscriptions(self._topics)}
        wait_s = _QUICK_DISCOVERY_S if len(absent) <= 1 else _SLOW_DISCOVERY_S
        return time.monotonic() - new.made_at > wait_s

    def _prepare(self) -> None:
        self._known = self._home.subscriptions(self._topics)
        try:
            self._next = _Home(self._node, self._specs, apart=True)
        except RuntimeError as error:  # a user's profile can forbid a second participant
            log.warning("A dead subscriber may be slowing the drive, and stays: %s", error)
            self._back_off()

    def _back_off(self) -> None:
        self._suspect, self._patience = 0, 2 * self._patience
