"""Topics' names and types, as publishers and bags both need them."""

from typing import NamedTuple

TF = "/tf"
TF_STATIC = "/tf_static"


class TopicSpec(NamedTuple):
    msgtype: str
    depth: int  # holds all that the bridge can be ahead, so that our own nodes lose nothing


def full_name(namespace: str, topic: str) -> str:
    return topic if topic.startswith("/") else f"{namespace.rstrip('/')}/{topic}"
