"""The `demo` command."""

from os import PathLike
from pathlib import Path
from typing import Any

import rasterio
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from groundshift.classes import UNKNOWN
from groundshift.datasets.dataset import LabelledPair
from groundshift.detection.detect import detect
from groundshift.errors import GroundshiftError
from groundshift.evaluation.score import score
from groundshift.example.town import CLASSES, synthetic_town
from groundshift.files import write_json
from groundshift.models.catalogue import build_network
from groundshift.pictures import add_class_legend, colourise, show
from groundshift.results.result import CHANGE, Result
from groundshift.terminal import say
from groundshift.training.recipe import load_recipe
from groundshift.training.train import train

_NOTICE = "SYNTHETIC.txt"
_RECIPE = Path(__file__).with_name("recipe.toml")
_TRAINING_TOWNS = 24


def demo(output: str | PathLike[str] = "groundshift-demo", *, minutes: float = 1.5) -> Result:
    """Train on small synthetic towns for `minutes`, then map another that the model has not seen."""
    folder = Path(output)
    if folder.exists() and not (folder / _NOTICE).exists() and (folder.is_file() or any(folder.iterdir())):
        raise GroundshiftError(f"{folder} holds other files. Give the demo a new or empty folder.")
    recipe = load_recipe(_RECIPE)
    build_network(recipe.model, len(CLASSES), recipe.network)  # a slow download must not use up the minutes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _NOTICE).write_text("Everything here is synthetic, made by `groundshift demo`, which may replace it.\n")

    say("Drawing synthetic towns.")
    for seed in range(1, _TRAINING_TOWNS + 1):
        _write_sample(folder / "dataset", f"town-{seed:02}.png", synthetic_town(256, seed))
    write_json(folder / "dataset" / "classes.json", CLASSES)
    scene = synthetic_town(768, seed=0)
    _write_geotiff(folder / "before.tif", scene.before)
    _write_geotiff(folder / "after.tif", scene.after)
    _write_geotiff(folder / "truth.tif", scene.target[None], nodata=UNKNOWN)

    run = train(folder / "dataset", folder / "run", recipe=_RECIPE, minutes=minutes, pixel_size=0.5, overwrite=True)
    result = detect(folder / "before.tif", folder / "after.tif", folder, model=run, overwrite=True)
    scores = score(folder / CHANGE, folder / "truth.tif")
    _draw_overview(folder / "overview.png", scene, result)
    say(f"On the synthetic town: F1 {scores.f1:.3f}, Fscd {scores.fscd:.3f}. See {folder / 'overview.png'}")
    return result


def _write_sample(folder: Path, name: str, pair: LabelledPair) -> None:
    layers = {
        "before": pair.before.transpose(1, 2, 0),
        "after": pair.after.transpose(1, 2, 0),
        "label": pair.target,
    }
    for layer, values in layers.items():
        (folder / layer).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / layer / name)


def _write_geotiff(path: Path, values: NDArray[Any], nodata: int | None = None) -> None:
    count, height, width = values.shape
    open_sea = rasterio.Affine(0.5, 0, 200_000, 0, -0.5, 50_000)  # so that nobody takes it for a real place
    with rasterio.open(path, "w", "GTiff", width, height, count, "EPSG:32631", open_sea, "uint8", nodata) as file:
        file.write(values)


def _draw_overview(path: Path, scene: LabelledPair, result: Result) -> None:
    figure = Figure(figsize=(12, 4.7), layout="constrained")
    panels = {"Before": scene.before, "After": scene.after, "Mapped change": colourise(result.read_change())}
    for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        show(axes, image, f"{title} (synthetic town)")
    add_class_legend(figure, result.classes)
    figure.savefig(path, dpi=110)
