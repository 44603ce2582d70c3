"""The command line. Each command calls the Python function of the same name."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import groundshift
from groundshift.cli.tables import format_scores, format_summary

app = typer.Typer(
    help="Turn two satellite or aerial images of one place into a map of what changed, by class.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
DatasetFolder = Annotated[Path, Argument(metavar="DATASET", help="A folder of labelled pairs.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
Before = Annotated[str, Argument(metavar="BEFORE", help="The earlier image: a file, a URL or a folder.")]
After = Annotated[str, Argument(metavar="AFTER", help="The later image. The map lies on its grid.")]
Bands = Annotated[str | None, Option(metavar="R,G,B", help="Band numbers or names, if the files do not say.")]
Aoi = Annotated[Path | None, Option(metavar="FILE", help="Polygons round the ground to map.")]
Day = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="When it was taken, if its files do not say.")]
Backbone = Annotated[str | None, Option(metavar="NAME", help="An alias, a timm name or a .safetensors file.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the training pixels.")]
Minutes = Annotated[float | None, Option(metavar="N", help="A wall-clock budget, validation included.")]
Target = Annotated[str, Option(metavar="NAME", help="SECOND's classes to learn: after, before or transitions.")]
Noise = Annotated[float, Option(metavar="SIGMA", help="Add seeded Gaussian noise to the test images (0 to 1).")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what this command wrote there earlier.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"groundshift {groundshift.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _bands(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").replace(";", " ").split()


@app.command()
def demo(output: Output = Path("groundshift-demo")) -> None:
    """Learn and map a synthetic town, in about two minutes."""
    print(format_summary(groundshift.demo(output).summary))


@app.command()
def detect(
    before: Before,
    after: After,
    output: Output,
    model: Annotated[Path, Option(metavar="RUN", help="A folder that `train` wrote.")],
    bands: Bands = None,
    before_bands: Annotated[str | None, Option(metavar="R,G,B", help="For BEFORE, if they differ.")] = None,
    aoi: Aoi = None,
    mask: Annotated[list[str] | None, Option(metavar="FILE", help="Polygons or a raster of what to leave out.")] = None,
    keep_clouds: Annotated[bool, Option("--keep-clouds", help="Do not screen for thick cloud.")] = False,
    align: Annotated[bool, Option(help="Measure and remove a shift between the dates.")] = True,
    before_date: Day = None,
    after_date: Day = None,
    any_order: Annotated[bool, Option("--any-order", help="Go on even if BEFORE is the later image.")] = False,
    min_area: Annotated[
        float | None, Option(metavar="M2", help="The smallest region.", show_default="4 m2, 4 px")
    ] = None,
    tile: Annotated[int | None, Option(metavar="PX", help="The side of a tile.", show_default="the model's")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Map what changed between two images. The same command resumes a run that was stopped."""
    result = groundshift.detect(
        before,
        after,
        output,
        model=model,
        bands=_bands(bands),
        before_bands=_bands(before_bands),
        aoi=aoi,
        mask=mask or (),
        keep_clouds=keep_clouds,
        align=align,
        before_date=before_date,
        after_date=after_date,
        any_order=any_order,
        min_area=min_area,
        tile=tile,
        overwrite=overwrite,
    )
    print(format_summary(result.summary))


@app.command()
def train(
    dataset: DatasetFolder,
    output: Output,
    model: Annotated[str | None, Option(metavar="NAME", help="The network.", show_default="tripath-dino")] = None,
    backbone: Backbone = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="default, paper or a TOML file.")] = "default",
    epochs: Epochs = None,
    minutes: Minutes = None,
    seed: Annotated[int, Option(metavar="N", help="Sets the first weights and the crops.")] = 0,
    target: Target = "after",
    pixel_size: Annotated[float | None, Option(metavar="METRES", help="Of the images, if their files lack it.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a network. The same command resumes a run that was stopped."""
    run = groundshift.train(
        dataset,
        output,
        model=model,
        backbone=backbone,
        recipe=recipe,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        target=target,
        pixel_size=pixel_size,
        overwrite=overwrite,
    )
    best = run.record["outcome"]["best"]
    scores = best["validation"]
    print(f"{run.folder}: kept step {best['step']}, validation F1 {scores['f1']:.4f}, Fscd {scores['fscd']:.4f}")


@app.command()
def evaluate(
    run: RunFolder,
    dataset: DatasetFolder,
    split: Annotated[str, Option(metavar="NAME", help="train, val or test.")] = "test",
    noise: Noise = 0,
    plots: Annotated[Path | None, Option(metavar="DIR", help="Draw the confusion matrix and error maps here.")] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Score a trained model on a data set."""
    scores = groundshift.evaluate(run, dataset, split=split, noise=noise, plots=plots, overwrite=overwrite)
    print(format_scores(scores, as_json))


@app.command()
def score(
    prediction: Annotated[Path, Argument(metavar="PREDICTION", help="A mask, or a folder of masks.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A mask, or a folder with the same names.")],
    as_json: AsJson = False,
) -> None:
    """Score masks from any source against the truth."""
    print(format_scores(groundshift.score(prediction, truth), as_json))


@app.command()
def explain(
    run: RunFolder,
    before: Before,
    after: After,
    output: Output,
    bands: Bands = None,
    aoi: Aoi = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw heat maps of where a model looked."""
    print(*groundshift.explain(run, before, after, output, bands=_bands(bands), aoi=aoi, overwrite=overwrite), sep="\n")


@app.command()
def benchmark(
    dataset: DatasetFolder,
    output: Output,
    models: Annotated[str, Option(metavar="A,B,...", help="The networks to compare.")],
    seeds: Annotated[int, Option(metavar="N", help="Runs of each model.")] = 1,
    epochs: Epochs = None,
    minutes: Minutes = None,
    recipe: Annotated[list[str] | None, Option(metavar="FILE", help="For the model it names, or else all.")] = None,
    ablate: Annotated[bool, Option("--ablate", help="Run each paper's switches too.")] = False,
    noise: Noise = 0,
    target: Target = "after",
) -> None:
    """Train and test several networks under one protocol. The same command resumes."""
    result = groundshift.benchmark(
        dataset,
        output,
        models=models.split(","),
        seeds=seeds,
        epochs=epochs,
        minutes=minutes,
        recipes=recipe or (),
        ablate=ablate,
        noise=noise,
        target=target,
    )
    print(result.markdown, end="")


def main() -> None:
    try:
        app(prog_name="groundshift")
    except groundshift.GroundshiftError as error:
        message = str(error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}. Check the path, its permissions and the free disk space."
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
