"""Finds the files of a KITTI folder. Every command that reads one does it this way.

Neighbouring datasets number their frames with other widths, and store JPEG. File managers and
archives add hidden files.
"""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.text import read_lines

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")

_log = logging.getLogger(__name__)


class Listing(NamedTuple):
    frames: dict[int, Path]  # by number, rising
    strays: list[Path]  # of the right type, but with no number, or one that is taken


def list_frames(pattern: Path) -> Listing:
    """Lists a folder's frames. In the pattern's name, * stands for the frame's number."""
    before, after = pattern.name.split("*")
    endings: tuple[str, ...] = (after,)
    if pattern.suffix in IMAGE_SUFFIXES:
        endings = tuple(after.removesuffix(pattern.suffix) + end for end in IMAGE_SUFFIXES)
    names = sorted(os.listdir(pattern.parent)) if pattern.parent.is_dir() else []
    frames: dict[int, Path] = {}
    strays = []
    for ending in endings:
        for name in names:
            if name.startswith(before) and name.lower().endswith(ending) and name[0] != ".":
                number = name[len(before) : -len(ending)]
                if number.isdecimal() and int(number) not in frames:
                    frames[int(number)] = pattern.parent / name
                else:
                    strays.append(pattern.parent / name)
        if frames:  # JPEG copies may lie beside the PNG files
            break
    return Listing(dict(sorted(frames.items())), strays)


def frames_in(pattern: Path) -> dict[int, Path]:
    """A folder's frames by number, with a warning of what it leaves out."""
    frames, strays = list_frames(pattern)
    if strays:
        _log.warning(
            "warning: %d files are left out, since no frame has their name; the first is %s.",
            *(len(strays), strays[0]),
        )
    return frames


def sample_key(name: str) -> str:
    """The same for 00012 and 000012. Samples of the object layout may have any other name too."""
    return str(int(name)) if name.isdecimal() else name


def samples_in(folder: Path, suffix: str) -> dict[str, Path]:
    """A folder's samples by `sample_key`, in order of their names."""
    frames, strays = list_frames(folder / f"*{suffix}")
    samples = {str(number): path for number, path in frames.items()}
    for path in strays:
        if (other := samples.setdefault(sample_key(path.stem), path)) != path:
            raise KittiCarlaError(f"{path} and {other} are the same sample; remove one.")
    return samples


def read_split(path: Path) -> list[str]:
    """The sample names in a file of ImageSets, each once."""
    return list({sample_key(w): w for line in read_lines(path) for w in line.split()}.values())


def poses_file(sequence: Path) -> Path | None:
    """The benchmark's ground truth, or else SemanticKITTI's poses."""
    places = (sequence.parent.parent / "poses" / f"{sequence.name}.txt", sequence / "poses.txt")
    return next((path for path in places if path.is_file()), None)


def image_of(folder: Path, sample: str) -> Path:
    """The left image of a sample in a folder like object/training. It may not exist."""
    paths = [folder / "image_2" / (sample + suffix) for suffix in IMAGE_SUFFIXES]
    return next((path for path in paths if path.exists()), paths[0])
