"""Recipes: the configuration of a run, except its directories, from a name or a TOML file."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tfwave import presets
from tfwave.data.image_loading import DataKind
from tfwave.errors import InputError

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
"""The TOML file of each built-in recipe, by name."""
TomlTable = dict[str, Any]


class StrictModel(BaseModel):
    """An immutable schema that rejects unknown keys, type coercion and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class DataConfig(StrictModel):
    """The `data` table of a recipe."""

    kind: DataKind = "clean"
    scales: list[Annotated[float, Field(gt=0, le=1)]] = Field(default=[1.0], min_length=1, max_length=8)
    drawn: float = Field(default=0, ge=0, lt=1)
    block_steps: int | None = Field(default=None, ge=1, le=64)


class LossConfig(StrictModel):
    """The `loss` table of a recipe."""

    kind: Literal["mse", "charbonnier", "pearson-mse", "log-mse", "blind"] = "mse"
    mean_shift: float = Field(default=0, ge=0)
    pearson: float | None = Field(default=None, gt=0)


class OptimizerConfig(StrictModel):
    """The `optimizer` table of a recipe."""

    kind: Literal["adam", "muon"]
    rate: float = Field(gt=0, le=1)
    finetune_factor: float = Field(default=1, gt=0, le=1)
    schedule: Literal["constant", "mwdcnn", "mwrdcnn", "trapezoid"] = "trapezoid"
    weight_decay: float = Field(default=0, ge=0, le=1)
    epsilon: float | None = Field(default=None, gt=0)


class Recipe(StrictModel):
    """A validated training configuration, from `load_recipe`. The training guide lists its keys.

    `model` and `noise` are validated by the classes that they name.
    """

    steps: int = Field(ge=1, le=10**9)
    minutes: float | None = Field(default=None, gt=0)
    batch: int = Field(ge=1, le=2**16)
    patch: int = Field(ge=8, le=4096)
    seed: int = Field(default=0, ge=0, lt=2**31)
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    noise_in: Literal["auto", "pipeline", "step"] = "auto"
    report_every: int | None = Field(default=None, ge=1)
    start: str | None = None
    teacher: str | None = None
    teacher_weight: float = Field(default=0.5, gt=0, le=1)
    model: TomlTable | None = None
    data: DataConfig = DataConfig()
    noise: TomlTable | None = None
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        clean, kind = self.data.kind == "clean", f"data.kind = '{self.data.kind}'"
        conflicts = {
            "model: either this table or start (--from) is required": self.model is None
            and self.start is None,
            "model: cannot be set together with start (--from)": self.model and self.start,
            f"noise: this table is required with {kind}": clean and self.noise is None,
            f"noise: cannot be set with {kind}": not clean and self.noise is not None,
            f"data.scales: resizing would change the real noise of {kind}": not clean
            and self.data.scales != [1],
            f"data.drawn: synthetic images lack the real noise of {kind}": not clean and self.data.drawn,
            f"teacher: cannot be evaluated with {kind}": self.teacher and self.data.kind == "noisy",
            f"loss.kind: must be 'mse' with {kind}, or the result is biased": (
                self.data.kind == "noisy" and self.loss.kind != "mse"
            ),
            "loss.pearson: only for kind = 'pearson-mse'": self.loss.pearson
            and self.loss.kind != "pearson-mse",
            "optimizer.epsilon: only for kind = 'adam'": self.optimizer.epsilon
            and self.optimizer.kind != "adam",
        }
        if found := [message for message, is_violated in conflicts.items() if is_violated]:
            raise ValueError("; ".join(found))
        return self

    @property
    def report_interval(self) -> int:
        """The number of steps between validations and checkpoints."""
        return min(self.report_every or min(max(math.ceil(self.steps / 20), 50), 2000), self.steps)

    @property
    def peak_rate(self) -> float:
        """The peak learning rate, including `finetune_factor` if there is a `start` model."""
        return self.optimizer.rate * (self.optimizer.finetune_factor if self.start else 1)

    def to_table(self) -> TomlTable:
        """Return the keys that have values, as nested dictionaries."""
        return self.model_dump(exclude_none=True)


def load_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read and validate a recipe.

    Args:
        source: A name in `RECIPES`, or the path of a TOML file.
        overrides: Values by dotted key, such as `{"steps": 100, "noise.sigma": 50}`.

    Returns:
        The recipe, merged with those that it extends.

    Raises:
        InputError: If the file is missing or invalid. The message names the key.
    """
    table = _merge_tables(
        _read_recipe(str(source), Path(), ()), _resolve_paths(_expand_dotted_keys(overrides or {}), Path())
    )
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise InputError(f"recipe {source}: {format_validation_error(error)}") from None


def format_validation_error(error: ValidationError, *prefix: str) -> str:
    """Return `error` as one line that names each invalid key, with `prefix` before its dotted path."""
    return "; ".join(_format_error(details, prefix) for details in error.errors())


def _format_error(error: Any, prefix: tuple[str, ...]) -> str:
    key = ".".join(map(str, (*prefix, *error["loc"])))
    messages = {"extra_forbidden": "no such key", "missing": "is missing", "model_type": "must be a table"}
    if not key:
        return str(error["ctx"]["error"])
    return f"{key}: " + messages.get(error["type"], f"{error['msg'].lower()}, not {error['input']!r}")


def _read_recipe(source: str, directory: Path, chain: tuple[Path, ...]) -> TomlTable:
    path = (RECIPES.get(source) or directory / source).resolve()
    if not path.is_file():
        raise InputError(f"'{source}' is neither a TOML file nor a recipe ({', '.join(RECIPES)})")
    if path in chain or len(chain) > 20:
        raise InputError(f"recipe {source}: extends is cyclic or exceeds max_depth=20: {[*map(str, chain)]}")
    try:
        table = _resolve_paths(tomllib.loads(path.read_text("utf-8-sig")), path.parent)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"recipe {source} is not valid TOML in UTF-8: {error}") from None
    if "extends" not in table:
        return table
    parent = table.pop("extends")
    if not isinstance(parent, str):
        raise InputError(f"recipe {source}: extends: must be a recipe's name or path, not {parent!r}")
    return _merge_tables(_read_recipe(parent, path.parent, (*chain, path)), table)


def _resolve_paths(table: TomlTable, directory: Path) -> TomlTable:
    """Make the model paths in `table` absolute, relative to `directory`."""
    named = {key: table[key] for key in ("start", "teacher") if isinstance(table.get(key), str | Path)}
    return table | {
        key: name if presets.find_preset(name) else str((directory / name).resolve())
        for key, name in named.items()
    }


def _expand_dotted_keys(overrides: Mapping[str, Any]) -> TomlTable:
    table: TomlTable = {}
    for key, value in overrides.items():
        *sections, name = key.split(".")
        inner = table
        for section in sections:
            inner = inner.setdefault(section, {})
            if not isinstance(inner, dict):
                raise InputError(f"{key}: {section} is not a table")
        inner[name] = value
    return table


def _merge_tables(parent: TomlTable, child: TomlTable) -> TomlTable:
    """Override `parent` with `child`, and drop conflicting keys. A table of another kind is replaced."""
    merged = dict(parent)
    for key, excluded_key in (("start", "model"), ("model", "start")):
        if key in child and (key == "start" or "name" in _get_table(child[key])):
            merged.pop(excluded_key, None)
    if _get_table(child.get("data")).get("kind", "clean") != "clean":
        merged.pop("noise", None)
    for key, value in child.items():
        old, new = _get_table(merged.get(key)), _get_table(value)
        same_kind = all(new.get(name, old.get(name)) == old.get(name) for name in ("kind", "name"))
        merged[key] = old | new if isinstance(value, dict) and same_kind else value
    return merged


def _get_table(value: Any) -> TomlTable:
    return value if isinstance(value, dict) else {}
