"""Recipes: small TOML files that say how to train. docs/training.md explains each setting."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, with_config

from groundshift.errors import GroundshiftError
from groundshift.files import read_text
from groundshift.models.catalogue import DEFAULT_MODEL, NETWORKS, network_class, network_settings
from groundshift.settings import ANY_CASE, validated

_FOLDER = Path(__file__).with_name("recipes")
_SPELLINGS = {"optimizer": "optimiser", "color": "colour"}
_strict = with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Side = Annotated[int, Field(ge=64, le=4096)]


@_strict
@dataclass(frozen=True)
class LossWeights:
    focal: Amount = 0
    dice: Amount = 0
    lovasz: Amount = 0
    cross_entropy: Amount = 0
    contrastive: Amount = 0
    weigh_classes: bool = True  # in the cross-entropy

    def __post_init__(self) -> None:
        if not (self.focal or self.dice or self.lovasz or self.cross_entropy or self.contrastive):
            raise ValueError("at least one weight must be above 0")


@_strict
@dataclass(frozen=True)
class Augmentation:
    flips: bool = True
    rotate: Annotated[float, Field(ge=0, le=180)] = 0
    zoom: Annotated[float, Field(ge=1, le=4)] = 1
    colour: Share = 0
    rare_crops: Share = 0
    paste: Share = 0
    noise: Share = 0
    blur: Annotated[float, Field(ge=0, le=8)] = 0
    jpeg: Share = 0


@_strict
@dataclass(frozen=True)
class Recipe:
    model: str
    epochs: Annotated[int, Field(ge=1)]
    batch_size: Annotated[int, Field(ge=1, le=4096)]
    crop: Side
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    weight_decay: Amount
    loss: LossWeights
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05
    optimiser: Annotated[Literal["adamw", "muon"], ANY_CASE] = "adamw"
    tile: Side = 512
    augment: Augmentation = Augmentation()
    network: dict[str, Any] = field(default_factory=dict)


def load_recipe(
    source: str | Path = "default", model: str | None = None, backbone: str | None = None, shared: Collection[str] = ()
) -> Recipe:
    """A named recipe or a file, laid over the model's default recipe. `shared` settings start as every model's do."""
    given = _read_given(source)
    if model and _normalised_model(given.get("model", model)) != _normalised_model(model):
        raise GroundshiftError(f"{source} is a recipe for {given['model']}, not {model}. Leave out one of the two.")
    model = _normalised_model(model or given.get("model", DEFAULT_MODEL))
    network_class(model)
    if str(source).lower() == "paper":
        if not (_FOLDER / f"{model}-paper.toml").is_file():
            raise GroundshiftError(f"{model} has no recipe called 'paper'. Use the default, or a recipe file.")
        given = _read(_FOLDER / f"{model}-paper.toml")

    merged = _read(_FOLDER / "default.toml")
    own = _read(path) if (path := _FOLDER / f"{model}.toml").is_file() else {}
    for key, value in (*(each for each in own.items() if each[0] not in shared), *given.items()):
        is_table = isinstance(value, dict) and isinstance(merged.get(key), dict)
        # A [loss] table stands whole: a term left out of it is a term not wanted.
        merged[key] = merged[key] | value if is_table and key != "loss" else value
    recipe = validated(Recipe, merged | {"model": model}, f"The recipe {source} is wrong", "Correct it.")
    if backbone:
        recipe.network["backbone"] = backbone
    network_settings(model, recipe.network)
    return recipe


def with_later_settings(stored: dict[str, Any]) -> None:
    """Add to a stored recipe or protocol the settings that later releases introduced. Their defaults change nothing."""
    for table, kind in (("loss", LossWeights), ("augment", Augmentation)):
        if table in stored:
            stored[table] = _defaults(kind) | stored[table]
    if "model" in stored:
        stored.setdefault("optimiser", Recipe.optimiser)
    if stored.get("model") in NETWORKS:
        stored["network"] = _defaults(NETWORKS[stored["model"]].Settings) | stored["network"]


def _defaults(settings: type) -> dict[str, Any]:
    return {setting.name: setting.default for setting in fields(settings)}


def recipe_model(source: str | Path) -> str | None:
    """The model that a recipe file is written for, if it names one."""
    return _normalised_model(_read_given(source).get("model", "")) or None


def _normalised_model(model: object) -> str:
    """A class keeps its letter case."""
    return str(model) if ":" in str(model) else str(model).lower()


def _read_given(source: str | Path) -> dict[str, Any]:
    return {} if str(source).lower() in ("default", "paper") else _read(Path(source))


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise GroundshiftError(f"There is no recipe '{path}'. Give 'default', 'paper' or a TOML file.")
    try:
        return _normalised_keys(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise GroundshiftError(
            f"{path} is not valid TOML: {error}. Correct that line: a decimal takes a point, text takes straight "
            "quotes, and a Windows path takes single ones."
        ) from error


def _normalised_keys(table: dict[str, Any], spellings: Mapping[str, str] = _SPELLINGS) -> dict[str, Any]:
    normalised = {}
    for typed, value in table.items():
        key = typed.lower().replace("-", "_")
        if isinstance(value, dict):  # a user's own class spells its arguments as it likes
            value = _normalised_keys(value, {} if key == "network" else spellings)
        normalised[spellings.get(key, key)] = value
    return normalised
