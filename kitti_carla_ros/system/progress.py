"""Shows how far a long job is: as a bar in a terminal, and otherwise as lines in the log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
LOG_PERIOD_S = 10.0
_BAR_DELAY_S = 2.0
_LOG = logging.getLogger(__name__)


def time_left(elapsed_s: float, done: int, total: int) -> str:
    return str(tqdm.format_interval(elapsed_s * (total - done) / done))


def progress(items: Iterable[T], title: str, total: int | None, unit: str) -> Iterator[T]:
    """Yields the items. `total` may be an estimate, or None."""
    if sys.stderr.isatty():
        yield from tqdm(items, title, total, leave=False, unit=f" {unit}", delay=_BAR_DELAY_S)
        return
    started_s = logged_s = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now_s := time.monotonic()) - logged_s < LOG_PERIOD_S or done == total:
            continue
        logged_s = now_s
        if not total or done > total:
            _LOG.info("%s: %d %s", title, done, unit)
        else:
            left = time_left(now_s - started_s, done, total)
            _LOG.info("%s: %d of %d %s, %s left", title, done, total, unit, left)
