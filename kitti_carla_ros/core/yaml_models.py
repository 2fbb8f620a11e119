"""Reading YAML files into validated models, with errors that say what to change."""

import difflib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kitti_carla_ros.core.errors import KittiCarlaError

MAX_FILE_BYTES = 1_000_000


class Model(BaseModel):
    """Frozen, and strict about keys. An empty key keeps its default, unless that is a number."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        # A number that was forgotten must not quietly become another rig's.
        optional = {k for k, f in cls.model_fields.items() if type(f.default) not in (int, float)}
        return {k: v for k, v in values.items() if v is not None or k not in optional}


M = TypeVar("M", bound=BaseModel)


def read_yaml(path: str | Path) -> dict[str, Any]:
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise KittiCarlaError(
                f"{file} is over the 1 MB limit for settings; is it the right file?"
            )
        values = YAML(typ="safe", pure=True).load(file.read_bytes())
    except OSError as error:
        raise KittiCarlaError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    except (YAMLError, RecursionError) as error:
        raise KittiCarlaError(
            f"{file} is not valid YAML (save it as UTF-8, indented with spaces): {error}"
        ) from error
    if not isinstance(values, dict | None):
        raise KittiCarlaError(f"{file} must hold lines of the form `key: value`.")
    return values or {}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_groups = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_groups else value
    return result


def validated(model: type[M], values: Mapping[str, Any], origin: str) -> M:
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        problems = "\n  ".join(_explain(model, problem) for problem in error.errors()[:10])
        raise KittiCarlaError(f"bad {origin}:\n  {problems}") from None


def suggestion(word: str, known: typing.Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or all of them."""
    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return (
        f"Did you mean {names[close[0]]}?" if close else f"Choose from {', '.join(names.values())}."
    )


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        # A key typed in the wrong group is as common as a misspelt one.
        known = _keys(model)
        moved = [k for k in known if k.split(".")[-1] == problem["loc"][-1]]
        return f"{key} is not a setting. {suggestion(moved[0] if moved else key, known)}"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    found = problem["input"]
    shown = f", found {found!r:.60}" if isinstance(found, str | int | float) else ""
    return f"{key}: {problem['msg']}{shown}"


def _keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if not typing.get_origin(kind) and isinstance(kind, type) and issubclass(kind, Model):
                keys += _keys(kind, f"{prefix}{name}.")
    return keys
