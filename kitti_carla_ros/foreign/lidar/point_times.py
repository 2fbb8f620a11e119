"""When each point was measured, from whatever fields the driver wrote."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median, median_high

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.lidar.messages import Cloud
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.topics import listed

UNITS_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
MAX_SWEEP_NS = 3 * 10**9
USUAL_SWEEP_NS = 10**8
_MOST_OUTLIERS = 0.1  # of a cloud's points
_SHARES = {"start": 0.0, "middle": 0.5, "end": 1.0}
# Field names, with their underscores taken out.
_SINGLE = re.compile(
    r"(point|rel|relative|offset|gps)?(t|ts|time|timestamp|stamp)s?(offset)?([mun]?s)?"
)
_SECONDS = re.compile(r"(.*?)(s|secs?|seconds?)")
_FRACTIONS = {
    "ns": re.compile(r"(.*?)(ns|nsecs?|nanosecs?|nanoseconds?|nanos)"),
    "us": re.compile(r"(.*?)(us|usecs?|microsecs?|microseconds?)"),
}
_HIGH, _LOW = re.compile(r"(t.*?)(hi|high)"), re.compile(r"(t.*?)(lo|low)")


@dataclass(frozen=True)
class TimeFields:
    """One field; or seconds and their fraction; or the two halves of a 64-bit number."""

    names: tuple[str, ...]
    weight: int = 1  # of the first of two fields
    unit: str | None = None  # where the names give it

    def values(self, cloud: Cloud) -> Array:
        if not cloud.fields.keys() >= set(self.names):
            raise KittiCarlaError("the cloud lacks the time field that the others have")
        first, *second = (cloud.column(name) for name in self.names)
        with np.errstate(invalid="ignore"):
            if second:
                return np.asarray(first.astype(np.int64) * self.weight + second[0].astype(np.int64))
            if first.dtype.kind != "f":
                return first.astype(np.int64)
            # No time is this small: these are an integer's bits, declared as float64.
            if first.dtype == np.float64 and 0 < np.abs(first).max() < 1e-100:
                return first.view(np.int64)
            return first.astype(np.float64)


@dataclass(frozen=True)
class PointClock:
    fields: TimeFields
    unit: str
    origin: str  # "relative", "absolute", or the part of the sweep that the header stamps
    longest_ns: int

    def inliers(self, cloud: Cloud, real: Array) -> Array:
        """Marks the real points whose times belong to the sweep. One bad packet spoils a few."""
        values = self.fields.values(cloud)[real].astype(float) * UNITS_NS[self.unit]
        with np.errstate(over="ignore", invalid="ignore"):
            if np.ptp(values) <= self.longest_ns / 2:
                return np.ones(len(values), bool)
            inliers = np.abs(values - np.sort(values)[len(values) // 2]) <= self.longest_ns / 2
        if inliers.mean() < 1 - _MOST_OUTLIERS:
            raise KittiCarlaError("the cloud's point times do not fit in one sweep")
        return np.asarray(inliers)

    def offsets_ns(self, cloud: Cloud, real: Array) -> tuple[Array, int, int]:
        """The real points' times and the sweep's start and end, in ns after the header's stamp."""
        values, unit_ns = self.fields.values(cloud), UNITS_NS[self.unit]
        first = values[real].min()
        with np.errstate(over="ignore", invalid="ignore"):
            after_ns = (values - first) * float(unit_ns)
        span_ns = after_ns[real].max()
        if not span_ns <= self.longest_ns:
            raise KittiCarlaError("the cloud's point times do not fit in one sweep")
        # Placeholders with a time of their own show where the sweep begins and ends.
        timed_ns = after_ns[(after_ns >= span_ns - self.longest_ns) & (after_ns <= self.longest_ns)]
        start_ns, end_ns = timed_ns.min(), timed_ns.max()
        if self.origin in _SHARES:
            first_ns = -round(start_ns + _SHARES[self.origin] * (end_ns - start_ns))
        else:
            first_ns = round(Fraction(first.item()) * unit_ns)
            first_ns -= cloud.stamp_ns if self.origin == "absolute" else 0
            if not _near(first_ns, self.longest_ns):
                raise KittiCarlaError("the cloud's point times are far from its stamp")
        # Whole microseconds keep the instants, each of which needs a pose, few.
        offsets_ns = np.rint((np.r_[after_ns[real], start_ns, end_ns] + first_ns) / 1000)
        offsets_ns = offsets_ns.astype(np.int64) * 1000
        return offsets_ns[:-2], int(offsets_ns[-2]), int(offsets_ns[-1])


def infer_clock(
    clouds: Sequence[Cloud], step_ns: int | None, options: ImportOptions
) -> tuple[PointClock | None, list[str]]:
    """Infers the points' times from a bag's first clouds, which hold points.

    Returns notes for the plan too.
    """
    if options.time_field == NONE:
        return None, ["point times: none (--time-field none)"]
    faults = []
    for fields in _candidates(list(clouds[0].fields), options):
        try:
            return _infer(fields, clouds, step_ns, options)
        except KittiCarlaError as error:
            faults.append(f"{listed(fields.names)} {error}")
    reason = "; ".join(faults) or f"no time among {listed(clouds[0].fields)} (see --time-field)"
    if options.time_field or options.time_unit or options.stamp_at:
        raise KittiCarlaError(f"no usable point times: {reason}.")
    return None, [f"point times: none: {reason}"]


def _candidates(names: list[str], options: ImportOptions) -> list[TimeFields]:
    if options.time_field:
        chosen = tuple(name.strip().lower() for name in options.time_field.split(","))
        if len(chosen) > 2 or not set(chosen) <= set(names):
            raise KittiCarlaError(f"--time-field takes one or two of {listed(names)}.")
        if len(chosen) == 1:
            return [TimeFields(chosen)]
        both = _pair(*chosen) or TimeFields(chosen, UNITS_NS["s"], "ns")
        if both.unit and options.time_unit:
            both = TimeFields(chosen, UNITS_NS["s"] // UNITS_NS[options.time_unit])
        return [both]
    timelike = [name for name in names if re.search("^t|time|stamp|sec|nano", name)][:16]
    pairs = [pair for a in timelike for b in timelike if (pair := _pair(a, b))]
    return pairs + [TimeFields((n,)) for n in timelike if _SINGLE.fullmatch(n.replace("_", ""))]


def _pair(first: str, second: str) -> TimeFields | None:
    kinds = [(_SECONDS, part, UNITS_NS["s"] // UNITS_NS[u], u) for u, part in _FRACTIONS.items()]
    for whole, part, weight, unit in (*kinds, (_HIGH, _LOW, 2**32, None)):
        a, b = whole.fullmatch(first.replace("_", "")), part.fullmatch(second.replace("_", ""))
        if a and b and a[1] == b[1]:
            return TimeFields((first, second), weight, unit)
    return None


def _infer(
    fields: TimeFields, clouds: Sequence[Cloud], step_ns: int | None, options: ImportOptions
) -> tuple[PointClock, list[str]]:
    stamps_ns, firsts, spans = [], [], []
    for cloud in clouds:
        if cloud.fields.keys() >= set(fields.names):
            values = _without_outliers(fields.values(cloud)[cloud.returns()[1]])
            if len(values):
                stamps_ns.append(cloud.stamp_ns)
                firsts.append(values.min().item())
                spans.append(values.max().item() - firsts[-1])
    if not spans or not (span := median_high(spans)):
        raise KittiCarlaError("does not vary within a cloud, or is not a number")
    longest_ns = min(int(2.5 * (step_ns or 2 * USUAL_SWEEP_NS)), MAX_SWEEP_NS)
    unit = options.time_unit or fields.unit or _unit(span, step_ns, longest_ns)
    span_ns = span * UNITS_NS[unit]
    if span_ns > MAX_SWEEP_NS:
        raise KittiCarlaError(f"would make a sweep last {span_ns / 1e9:g} s (see --time-unit)")
    longest_ns = max(longest_ns, int(1.5 * span_ns))
    firsts_ns = [round(Fraction(first) * UNITS_NS[unit]) for first in firsts]
    lead_ns = median_high(first - stamp for first, stamp in zip(firsts_ns, stamps_ns, strict=True))
    inferred = _origin(firsts_ns, stamps_ns, lead_ns, longest_ns)
    clock = PointClock(fields, unit, options.stamp_at or inferred or "start", longest_ns)
    meaning = {"relative": "relative to the stamp", "absolute": "absolute"}.get(
        clock.origin, f"with the stamp at the sweep's {clock.origin}"
    )
    length_ns = _length_ns(clock, clouds) or span_ns
    lines = [
        f"point times: {listed(fields.names)} in {unit}, {meaning}, spanning "
        f"{length_ns / 1e6:.1f} ms (see --time-field, --time-unit, --stamp-at)"
    ]
    if not inferred:
        lines.append(
            f"  clock mismatch: point times are {lead_ns / 1e9:+.3f} s from the header's stamp, "
            "so only their spacing is used"
        )
    delay_ns = median(cloud.log_ns - cloud.stamp_ns for cloud in clouds)
    from_start = not inferred or (inferred == "relative" and median(firsts_ns) >= 0)
    if from_start and not options.stamp_at and 0 < delay_ns < span_ns / 2:
        lines.append(
            f"  clouds were logged {delay_ns / 1e6:.1f} ms after their stamps, before their last "
            "points: if the driver stamps a sweep's end, pass --stamp-at end"
        )
    return clock, lines


def _without_outliers(values: Array) -> Array:
    values = np.asarray(values[np.isfinite(values)])
    if not len(values):
        return values
    low, high = np.quantile(values, (_MOST_OUTLIERS, 1 - _MOST_OUTLIERS))
    reach = 2 * (high - low)
    near = (values >= low - reach) & (values <= high + reach)
    return np.asarray(values[near]) if reach else values


def _length_ns(clock: PointClock, clouds: Sequence[Cloud]) -> int | None:
    """A sweep's duration. Placeholders count, so that a blind sector does not shorten it."""
    for cloud in clouds:
        with contextlib.suppress(KittiCarlaError):
            _, start_ns, end_ns = clock.offsets_ns(cloud, cloud.returns()[1])
            return end_ns - start_ns
    return None


def _unit(span: float, step_ns: int | None, longest_ns: int) -> str:
    """The unit in which a sweep fits between two stamps. At most one does."""
    shortest_ns = min(step_ns or USUAL_SWEEP_NS, USUAL_SWEEP_NS) / 20
    for unit, unit_ns in UNITS_NS.items():
        if shortest_ns <= span * unit_ns <= longest_ns:
            return unit
    raise KittiCarlaError(f"spans {span:g}, which fits a sweep in no unit (see --time-unit)")


def _origin(
    firsts_ns: list[int], stamps_ns: list[int], lead_ns: int, longest_ns: int
) -> str | None:
    """Whether point times are relative or absolute. None for a clock of the sensor's own."""
    relative, absolute = _near(median_high(firsts_ns), longest_ns), _near(lead_ns, longest_ns)
    # Clocks that start at zero look relative at first, but their times keep up with the stamps.
    if firsts_ns[-1] - firsts_ns[0] > (stamps_ns[-1] - stamps_ns[0]) * 0.75 > 0:
        relative = False
    return "relative" if relative else "absolute" if absolute else None


def _near(offset_ns: int, longest_ns: int) -> bool:
    return abs(offset_ns) <= max(longest_ns, USUAL_SWEEP_NS)
