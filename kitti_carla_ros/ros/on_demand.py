"""Subscriptions that exist only while someone wants what comes of them."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile


class OnDemandSubscription:
    """A subscription that can be closed, and then costs its publisher nothing."""

    def __init__(
        self, node: Node, msgtype: type, topic: str, callback: Callable[[Any], None], *, raw: bool
    ) -> None:
        self._node, self._msgtype, self._topic = node, msgtype, topic
        self._callback, self._raw = callback, raw
        self._subscription: Any = None

    def open(self, qos: QoSProfile | int) -> None:
        if self._subscription is None:
            self._subscription = self._node.create_subscription(
                self._msgtype, self._topic, self._callback, qos, raw=self._raw
            )

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def drain(self) -> bool:
        """Runs the callback on what is queued. Returns whether anything was."""
        if self._subscription is None:
            return False
        for count in range(self._subscription.qos_profile.depth):
            if (taken := self._subscription.handle.take_message(self._msgtype, self._raw)) is None:
                return count > 0
            self._callback(taken[0])
        return True
