"""Finds clock offsets between sensors, by comparing their stamps with the bag's log times."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.topics import named_topic

POSES = "poses"  # stands for the file of --poses, in --time-offset
OTHER_CLOCK_NS = 1_000_000_000  # more than drivers take to deliver a message
_DOUBTFUL_NS = 300_000_000
_DRIFT_NS = 20_000_000
_MARGIN_NS = 200_000_000
_NEIGHBOURS = 15
TAI_AHEAD_NS = 37_000_000_000  # of UTC, since 2017. PTP clocks keep TAI


class Timeline(NamedTuple):
    """One topic's messages, in stored order."""

    logs_ns: Array
    stamps_ns: Array

    def outliers(self) -> Array:
        """Marks the stamps that are far from their neighbours', unless their log times are too."""
        far = [
            np.abs(values - median_filter(values, _NEIGHBOURS, mode="mirror")) > OTHER_CLOCK_NS
            for values in (self.stamps_ns * 1.0, (self.stamps_ns - self.logs_ns) * 1.0)
        ]
        return np.asarray(far[0] & far[1] & (len(self.stamps_ns) > 3))


class Clocks:
    """Puts other topics on the LiDAR's clock. `lidar` holds each sweep's end.

    In a bag without a LiDAR, another `reference` stands in for it.
    """

    def __init__(
        self,
        topic: str,
        lidar: Timeline,
        given_ns: Mapping[str, int],
        options: ImportOptions,
        reference: str = "the LiDAR",
    ) -> None:
        self.reference = reference
        self.notes = [f"time offset: {ns / 1e9:+g} s on {name!r}" for name, ns in given_ns.items()]
        self._given_ns, self._lidar_given_ns = given_ns, given_ns.get(topic, 0)
        self.output_offset_ns = self._lidar_given_ns  # from the LiDAR's clock to the output's
        order = np.argsort(lidar.logs_ns)
        self._logs_ns = lidar.logs_ns[order]
        self._leads_ns = lidar.stamps_ns[order] - self._logs_ns
        self._length_ns = int(np.ptp(lidar.stamps_ns))
        self._by = options.clocks
        self._adopted_ns: int | None = None
        self.removes_tai = False

    def given_ns(self, topic: str) -> int:
        """What the user's time offsets add to a topic's stamps, relative to the LiDAR's."""
        return self._given_ns.get(topic, 0) - self._lidar_given_ns

    def offset_ns(self, topic: str, other: Timeline) -> int:
        """What to add to a topic's stamps."""
        return self.given_ns(topic) + self._found_ns(self._corrected(topic, other))

    def _corrected(self, topic: str, other: Timeline) -> Timeline:
        return other._replace(stamps_ns=other.stamps_ns + self.given_ns(topic))

    def _found_ns(self, other: Timeline) -> int:
        behind_ns = _median(self._behind_ns(other))
        if self._by is None and abs(abs(behind_ns) - TAI_AHEAD_NS) < _DOUBTFUL_NS:
            return TAI_AHEAD_NS if behind_ns > 0 else -TAI_AHEAD_NS
        apart = abs(behind_ns) > max(OTHER_CLOCK_NS, self._length_ns)
        if not (self._by == "log" or (apart and self._by is None)):
            return 0
        # Topics that share a clock keep their exact timing.
        if self._adopted_ns is not None and abs(behind_ns - self._adopted_ns) < _DOUBTFUL_NS:
            return self._adopted_ns
        return behind_ns

    def adopt(self, topic: str, other: Timeline) -> tuple[int, list[str]]:
        """The offset of a topic that will be used, and notes for the plan."""
        given_ns, other = self.given_ns(topic), self._corrected(topic, other)
        offset_ns, behind_ns = self._found_ns(other), self._behind_ns(other)
        seconds = (offset_ns or _median(behind_ns)) / 1e9
        found = f"by the bag's log times, {topic!r} is stamped {-seconds:+.3f} s"
        found += f" from {self.reference}"
        if not offset_ns:
            if self._by is None and abs(seconds) * 1e9 > OTHER_CLOCK_NS:
                raise KittiCarlaError(
                    f"{found}. If they have different clocks, pass --clocks log; if one only "
                    "arrives late, pass --clocks stamps."
                )
            doubt = f"  warning: {found}; the stamps are trusted (see --clocks)"
            return given_ns, [doubt] if abs(seconds) * 1e9 > _DOUBTFUL_NS else []
        if self._adopted_ns is None:
            self._adopted_ns, lead_ns = offset_ns, _median(self._leads_ns)
            self.output_offset_ns -= offset_ns if abs(lead_ns - offset_ns) < abs(lead_ns) else 0
        if self._by is None and abs(offset_ns) == TAI_AHEAD_NS:
            self.removes_tai = True
            return given_ns + offset_ns, [
                f"  another clock: {found}, as TAI is from UTC. That is removed (see --clocks)"
            ]
        lines = [
            f"  another clock: {found}. That offset is removed, and is only as exact as the "
            "drivers' delays are equal (see --clocks)"
        ]
        parts = np.array_split(behind_ns, 4)
        if (
            len(behind_ns) > 40
            and abs(drift_ns := _median(parts[-1]) - _median(parts[0])) > _DRIFT_NS
        ):
            lines.append(f"  warning: the clocks drift by {drift_ns / 1e6:+.0f} ms, which stays")
        return given_ns + offset_ns, lines

    def _behind_ns(self, other: Timeline) -> Array:
        """How far each stamp lags the LiDAR's of that moment. Empty if log times cannot tell."""
        logs_ns = other.logs_ns
        met = (logs_ns > self._logs_ns[0] - _MARGIN_NS) & (logs_ns < self._logs_ns[-1] + _MARGIN_NS)
        behind_ns = np.interp(logs_ns, self._logs_ns, self._leads_ns) - (other.stamps_ns - logs_ns)
        # A bag that a script wrote may have log times that mean nothing.
        if not met.any() or np.ptp(np.percentile(behind_ns[met], (25, 75))) > _DOUBTFUL_NS:
            return np.empty(0)
        return np.asarray(behind_ns[met])


def time_offsets_ns(
    bag: Bag, of_rig_s: Mapping[str, float], options: ImportOptions
) -> dict[str, int]:
    """What to add to each topic's stamps. --time-offset overrules the rig's files."""
    offsets_s = dict(of_rig_s)
    for text in options.time_offset:
        name, _, seconds = (word.strip() for word in text.rpartition("="))
        if not name or not re.fullmatch(r"[+-]?\d{0,10}\.?\d+(e-\d+)?", seconds):
            raise KittiCarlaError(f"--time-offset is {text!r}; write it as /camera/image=-0.012.")
        offsets_s[named_topic(name, [*bag.topics, POSES], "--time-offset")] = float(seconds)
    return {topic: round(seconds * 1e6) * 1000 for topic, seconds in offsets_s.items()}


def _median(values_ns: Array) -> int:
    """To the microsecond, as point times are."""
    return round(float(np.median(values_ns)) / 1000) * 1000 if len(values_ns) else 0
