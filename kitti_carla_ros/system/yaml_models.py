"""Reading YAML files into validated models, with errors that say what to change."""

import difflib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.limited import read_limited

MAX_FILE_BYTES = 1_000_000
M = TypeVar("M", bound=BaseModel)


class Model(BaseModel):
    """A frozen group of settings that refuses unknown keys.

    An empty key keeps its default, unless that is a number.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
    )

    # Keys that may be typed as well, and that a validator turns into the fields.
    short_forms: ClassVar["type[Model] | None"] = None

    @classmethod
    def taken_from(cls: type[M], values: Any) -> tuple[M, Any]:
        """Validates this model's keys among `values`, and returns them and the rest."""
        if not isinstance(values, dict):
            return cls(), values
        own = {key: value for key, value in values.items() if key in cls.model_fields}
        return cls.model_validate(own), {k: v for k, v in values.items() if k not in own}

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        # A number that was forgotten must not quietly become another rig's.
        optional = {k for k, f in cls.model_fields.items() if type(f.default) not in (int, float)}
        return {k: v for k, v in values.items() if v is not None or k not in optional}

    @field_validator("*", mode="before")
    @classmethod
    def _plain_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        """Reads `1, 2, 3` as a list of numbers, and refuses `true` for a number."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        if not (kinds := _leaves(annotation)) or not kinds <= {int, float}:
            return value
        value = listed(value) if typing.get_origin(annotation) is tuple else value
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, bool):
                raise ValueError(f"write a number, not {str(item).lower()}")
        return value


def listed(typed: Any) -> Any:
    """The items of a list that was typed as text, as a flag's must be."""
    if not isinstance(typed, str):
        return typed
    return [word.strip() for word in typed.strip("[] ").split(",") if typed.strip("[] ")]


def _leaves(annotation: Any) -> set[Any]:
    """The plain types that an annotation is made of."""
    if parts := typing.get_args(annotation):
        return set().union(*map(_leaves, parts))
    return {annotation} - {type(None)} if isinstance(annotation, type) else set()


def read_yaml(path: str | Path) -> dict[str, Any]:
    file = Path(path).expanduser()
    reader = YAML(typ="safe", pure=True)
    try:
        # OpenCV begins its files with a line that is no YAML.
        text = read_limited(file, MAX_FILE_BYTES, "settings").replace(b"%YAML:1.0", b"", 1)
        values = reader.load(text)
    except OSError as error:
        raise KittiCarlaError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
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
        raise KittiCarlaError("\n  ".join([f"bad {origin}:", *problems(model, error)])) from None


def problems(model: type[BaseModel], error: ValidationError) -> list[str]:
    """The first few things that are wrong, each with what to change."""
    return [_explain(model, problem) for problem in error.errors()[:10]]


def suggestion(word: str, known: typing.Iterable[str], group: str = "") -> str:
    """A sentence that offers the nearest of `known`, or all of them."""
    names = {name.lower(): f"{group}.{name}" if group else name for name in known}
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return (
        f"Did you mean {names[close[0]]}?" if close else f"Choose from {', '.join(names.values())}."
    )


def chosen_names(
    typed: Any, known: Sequence[str], noun: str, every: Sequence[str]
) -> tuple[str, ...]:
    """The names in a list or in `a,b`, in the order of `known`. `all` stands for `every`."""
    words = typed if isinstance(typed, list | tuple) else listed(str(typed))
    names = {str(word).strip().lower() for word in words} - {"", "none"}
    for name in sorted(names - {*known, "all"}):
        raise ValueError(f"{name} is not {noun}. {suggestion(name, known)}")
    return tuple(name for name in known if name in names or ("all" in names and name in every))


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        # A key typed in the wrong group is as common as a misspelt one.
        known = fields_of(model)
        group, _, leaf = key.rpartition(".")
        group = ".".join(part for part in group.split(".") if not part.isdigit())
        beside = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == group]
        moved = [k for k in known if k.rpartition(".")[2] == leaf]
        if moved and not difflib.get_close_matches(leaf, beside, cutoff=0.9):
            return f"{key} is not a setting. Did you mean {moved[0]}?"
        return f"{key} is not a setting. {suggestion(leaf, beside, group)}"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    found = problem["input"]
    shown = f", found {found!r:.60}" if isinstance(found, str | int | float) else ""
    return f"{key}: {problem['msg']}{shown}"


def fields_of(model: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    """Every key that may be typed, groups and short forms included, by its dotted name."""
    fields = {}
    for name, field in model.model_fields.items():
        fields[prefix + name] = field
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if not typing.get_origin(kind) and isinstance(kind, type) and issubclass(kind, Model):
                fields |= fields_of(kind, f"{prefix}{name}.")
    short_forms = getattr(model, "short_forms", None)
    return fields | (fields_of(short_forms, prefix) if short_forms else {})


def nested(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Turns {"a.b": 1} into {"a": {"b": 1}}."""
    result: dict[str, Any] = {}
    for name, value in dotted.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        result = merged(result, value)
    return result


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns {"a": {"b": 1}} into {"a.b": 1}."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + key
        result |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return result
