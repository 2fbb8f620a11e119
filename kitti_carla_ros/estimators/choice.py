"""What `--estimator` names: KIND[:FILE][:KEY=VALUE]..., with the estimator's own files and keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.estimators.rko_odometry import require_rko
from kitti_carla_ros.system.extras import require
from kitti_carla_ros.system.yaml_models import flattened, nested, read_yaml, suggestion

KISS, RKO = "kiss-icp", "rko-lio"
DESKEW_MODES = ("own", "exact", "none")
_OUR_KEYS = ("name", "lidar", "imu")
# Keys of their files that only say where their own commands put and show the results.
_OUTPUT_KEYS = {KISS: {"out_dir"}, RKO: {"viz", "dump_deskewed_scans", "log_dir", "run_name"}}
_MAY_BE_ZERO = ("min_range", "min_motion_th", "convergence_criterion", "max_num_threads")
_SIGNED = "min_beta"  # which -1 turns off


@dataclass(frozen=True)
class Estimator:
    kind: str
    name: str  # in the table
    deskew: str
    settings: Mapping[str, Any]  # all of its own, as its own file would hold them
    lidar: str = ""  # empty for the one that KITTI shows
    imu: str = ""  # empty for the rig's first


def parse_estimators(typed: Sequence[str], deskew: str | None) -> list[Estimator]:
    """Each word may list several with commas. `deskew` is for those that state none."""
    estimators = []
    for word in (word.strip() for words in typed for word in words.split(",")):
        try:
            estimators.append(_parse(word, deskew))
        except KittiCarlaError as error:
            raise KittiCarlaError(f"--estimator {word}: {error}") from None
    return estimators


def _parse(word: str, deskew: str | None) -> Estimator:
    kind, *items = (item.strip() for item in word.split(":"))
    if (kind := kind.lower().replace("_", "-")) not in (KISS, RKO):
        raise KittiCarlaError(f"there is no such estimator. {suggestion(kind, (KISS, RKO))}")
    ours: dict[str, str] = {}
    changes: dict[str, Any] = {}
    label = [kind]
    for item in filter(None, items):
        key, is_key, value = item.partition("=")
        label.append(item if is_key else Path(item).stem)
        if not is_key:
            changes |= _file_keys(kind, Path(item))
        elif not value:
            raise KittiCarlaError(f"give {key} a value.")
        elif key in _OUR_KEYS:
            ours[key] = value
        elif key == "deskew":
            if (deskew := value.lower()) not in DESKEW_MODES:
                raise KittiCarlaError(f"choose deskew from {', '.join(DESKEW_MODES)}.")
        else:
            changes[key] = value
    if "imu" in ours and kind == KISS:
        raise KittiCarlaError("KISS-ICP reads no IMU; leave out imu.")
    settings, switch = _settings(kind, changes), "data.deskew" if kind == KISS else "deskew"
    if deskew == "own" and not settings[switch]:
        raise KittiCarlaError(f"its {switch} is off, and deskew is own; leave one out.")
    deskew = deskew or ("own" if settings[switch] else "none")
    settings[switch] = deskew == "own"
    return Estimator(kind, ours.pop("name", " ".join(label)), deskew, nested(settings), **ours)


def _file_keys(kind: str, path: Path) -> dict[str, Any]:
    stored = {str(key): value for key, value in read_yaml(path).items()}
    try:
        keys = flattened({k: v for k, v in stored.items() if k not in _OUTPUT_KEYS[kind]})
    except TypeError:
        raise KittiCarlaError(f"{path} has a key that is no name.") from None
    if kind == KISS:
        return keys
    of_sensors = [key for key in keys if key.startswith(("extrinsic_", "lidar_timestamps."))]
    if given := [key for key in of_sensors if keys[key]]:
        raise KittiCarlaError(
            f"{path} sets {given[0]}, but mounts and point times come from the bag. Delete that "
            "key; --degrade gives a recording a wrong mount, and --rig another bag the right one."
        )
    return {key.removeprefix("lio."): v for key, v in keys.items() if key not in of_sensors}


def _defaults(kind: str) -> dict[str, Any]:
    if kind == RKO:
        require_rko()
        from rko_lio.config import LIOConfig

        return dict(LIOConfig().to_dict())
    require("odometry", "kiss_icp")
    from kiss_icp.config import KISSConfig

    try:
        return flattened(KISSConfig().model_dump(exclude=_OUTPUT_KEYS[KISS]))
    except ValueError as error:
        raise KittiCarlaError(f"mend or unset the KISS_ICP_* variables: {error}") from None


def _settings(kind: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """All its settings by dotted key. Upstream would skip a wrong key, and repair a wrong range."""
    settings = _defaults(kind)
    for key, value in changes.items():
        if key not in settings:
            inside = [known for known in settings if known.endswith(f".{key}")]
            offer = suggestion(inside[0] if inside else key, [*settings, "deskew", *_OUR_KEYS])
            raise KittiCarlaError(f"{key} is not a setting of {kind}. {offer}")
        settings[key] = _checked(key, value, settings[key])
    group, threads = ("data.", "registration.") if kind == KISS else ("", "")
    if settings[f"{group}min_range"] >= settings[f"{group}max_range"]:
        raise KittiCarlaError("min_range must be less than max_range.")
    if kind == KISS and settings["mapping.voxel_size"] is None:  # as its own `load_config` does
        settings["mapping.voxel_size"] = settings["data.max_range"] / 100
    # In place of as many as there are, which sum in another order each time.
    settings[f"{threads}max_num_threads"] = settings[f"{threads}max_num_threads"] or 1
    return settings


def _checked(key: str, value: Any, default: Any) -> Any:
    if value is None and default is None:
        return None
    kind = float if default is None else type(default)
    wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
    try:
        found = TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(value)
    except ValidationError:
        found = None
    if found is None or (isinstance(value, bool) and kind is not bool):
        raise KittiCarlaError(f"{key} must be {wanted}, not {value!r}.")
    may_be_zero = key.endswith(_MAY_BE_ZERO)
    if kind is not bool and key != _SIGNED and (found < 0 or not (found or may_be_zero)):
        least = "0 or more" if may_be_zero else "more than 0"
        raise KittiCarlaError(f"{key} must be {least}, not {value}.")
    return found
