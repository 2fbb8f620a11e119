"""Finds the files that `--config` names: the user's own, or those that are shipped."""

import os
from collections.abc import Iterable
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.share import share_file
from kitti_carla_ros.system.yaml_models import suggestion


def config_files(names: Iterable[str | Path]) -> list[Path]:
    """The files, in order. One name may list several with commas, as a launch argument must."""
    files: list[Path] = []
    for name in filter(None, map(str, names)):
        parts = [name] if _is_own(name) else filter(None, map(str.strip, name.split(",")))
        files += map(config_file, parts)
    return files


def config_file(name: str | Path, folders: Iterable[str] = ("", "rigs")) -> Path:
    """The file at that path, or else the shipped one of that name in these folders of config/.

    `quick`, `quick.yaml` and `config/quick.yaml` all name one shipped file.
    """
    if _is_own(name):
        return Path(name).expanduser()
    config = share_file("config/default.yaml").parent
    shipped = [path for folder in folders for path in sorted((config / folder).glob("*.yaml"))]
    wanted = str(name).removeprefix("config/").removesuffix(".yaml")
    for path in shipped:
        if wanted in (path.stem, str(path.relative_to(config).with_suffix(""))):
            return path
    raise KittiCarlaError(
        f"cannot read {name}: there is no such file, and none of that name is shipped. "
        f"Check the path. {suggestion(Path(wanted).name, (path.stem for path in shipped))}"
    )


def _is_own(name: str | Path) -> bool:
    """Whether the user has such a file or pipe. A folder may be a recording of that name."""
    path = os.path.expanduser(name)
    return os.path.exists(path) and not os.path.isdir(path)
