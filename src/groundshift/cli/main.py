"""The command line. Each command calls the Python function of the same name."""

import json
import os
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import groundshift
from groundshift.cli.arguments import (
    AOI_HELP,
    CLASS_COLUMN_HELP,
    KEEP_CLOUDS_HELP,
    NO_ALIGN_HELP,
    After,
    Aoi,
    AsJson,
    Backbone,
    Bands,
    Before,
    DatasetFolder,
    Epochs,
    Minutes,
    ModelClass,
    ModelOrClass,
    Noise,
    Output,
    Overwrite,
    RunFolder,
    Target,
    TrainingBands,
    print_result,
)
from groundshift.cli.detect import detect
from groundshift.cli.tables import format_scores
from groundshift.terminal import command_line, printing_notices, say
from groundshift.threads import tune_process

app = typer.Typer(
    help="Turn two satellite or aerial images of one place into a map of what changed, by class.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_for_scenes = app.command(rich_help_panel="Map a scene")
_for_models = app.command(rich_help_panel="Train and compare models")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"groundshift {groundshift.__version__}")
        raise typer.Exit


_Version = Annotated[bool, Option("--version", metavar="", callback=_print_version, help="Print the version.")]


@app.callback()
def options(version: _Version = False) -> None:
    pass


@_for_scenes
def demo(output: Output = Path("groundshift-demo")) -> None:
    """Map a synthetic town from a few polygons, in about a minute."""
    print_result(groundshift.demo(output))


@_for_scenes
def search(
    catalogue: Annotated[str, Argument(metavar="CATALOGUE", help="The address of a STAC API.")],
    aoi: Annotated[Path, Option(metavar="FILE", help=AOI_HELP)],
    before: Annotated[str, Option(metavar="DATES", help="Dates before the event: 2024-03, or 2024-03-01/2024-03-20.")],
    after: Annotated[str, Option(metavar="DATES", help="Dates after the event, in the same form.")],
    output: Output,
    collection: Annotated[str | None, Option(metavar="NAME", help="A collection, such as sentinel-2-l2a.")] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the least cloudy scenes of an area, and write before.json and after.json for detect."""
    found = groundshift.search(
        catalogue, output, aoi=aoi, before=before, after=after, collection=collection, overwrite=overwrite
    )
    lines = [f"{role}: {', '.join(choice['items'])}\n  {choice['reason']}" for role, choice in found.items()]
    print(json.dumps(found) if as_json else "\n".join(lines), flush=True)
    paths = [choice["path"] for choice in found.values()]
    say(f"To map it: {command_line('detect', *paths, '--aoi', aoi, '-o', output / 'map')}")


_for_scenes(detect)


@_for_scenes
def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `detect` wrote.")],
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port, on 127.0.0.1.", show_default="any")] = 0,
    browser: Annotated[bool, Option(metavar="", help="Open the page in a browser.")] = True,
    export_sample: Annotated[Path | None, Option(metavar="FILE", help="Write the sample: .csv or .gpkg.")] = None,
    import_sample: Annotated[Path | None, Option(metavar="FILE", help="Read a filled-in sample back.")] = None,
    points: Annotated[int | None, Option(metavar="N", help="The size of a new sample.", show_default="400")] = None,
    before: Annotated[str | None, Option(metavar="IMAGE", help="Where BEFORE is now, if it has moved.")] = None,
    after: Annotated[str | None, Option(metavar="IMAGE", help="Where AFTER is now, if it has moved.")] = None,
    model_class: ModelClass = None,
) -> None:
    """Improve a map with polygons, and check it against a random sample, in a local web app."""
    result = groundshift.review(
        folder,
        port=port,
        browser=browser,
        export_sample=export_sample,
        import_sample=import_sample,
        points=points,
        before=before,
        after=after,
        model_class=model_class,
    )
    if export_sample:
        print(export_sample)
        command = command_line("review", folder, "--import-sample", export_sample)
        say(f"Fill in its column 'answer', then run: {command}")
    else:
        print_result(result)


@_for_models
def tile(
    before: Before,
    after: After,
    labels: Annotated[Path, Argument(metavar="LABELS", help="The truth: a raster, or polygons.")],
    output: Output,
    size: Annotated[int, Option(metavar="PX", help="The side of a tile.")] = 256,
    gap: Annotated[int, Option(metavar="PX", help="The buffer that is left out between blocks of tiles.")] = 32,
    class_column: Annotated[str | None, Option(metavar="NAME", help=CLASS_COLUMN_HELP, show_default="class")] = None,
    bands: Bands = None,
    aoi: Aoi = None,
    keep_clouds: Annotated[bool, Option("--keep-clouds", metavar="", help=KEEP_CLOUDS_HELP)] = False,
    no_align: Annotated[bool, Option("--no-align", metavar="", help=NO_ALIGN_HELP)] = False,
    overwrite: Overwrite = False,
) -> None:
    """Cut one labelled scene into a data set, split by spatial blocks."""
    folder = groundshift.tile(
        before,
        after,
        labels,
        output,
        size=size,
        gap=gap,
        class_column=class_column,
        bands=bands,
        aoi=aoi,
        keep_clouds=keep_clouds,
        align=not no_align,
        overwrite=overwrite,
    )
    print(folder)
    say(f"To train on it: {command_line('train', folder, '-o', 'run')}")


@_for_models
def train(
    dataset: DatasetFolder,
    output: Output,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="A network's name, or package.module:Class.", show_default="tripath-dino"),
    ] = None,
    from_run: Annotated[Path | None, Option("--from", metavar="RUN", help="A trained model to fine-tune.")] = None,
    bands: TrainingBands = None,
    backbone: Backbone = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="default, paper or a TOML file.")] = "default",
    epochs: Epochs = None,
    minutes: Minutes = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the initial weights and the crops.")] = 0,
    target: Target = "after",
    pixel_size: Annotated[
        float | None, Option(metavar="METRES", help="The images' pixel size, if their files lack it.")
    ] = None,
    teacher: Annotated[Path | None, Option(metavar="RUN", help="A trained model to distil.")] = None,
    model_class: ModelClass = None,
    int8: Annotated[
        bool | None, Option(metavar="", help="Try int8 quantisation for detect.", show_default="from 10 min")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a network. The same command resumes a run that was stopped."""
    run = groundshift.train(
        dataset,
        output,
        model=model,
        from_run=from_run,
        bands=bands,
        backbone=backbone,
        recipe=recipe,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        target=target,
        pixel_size=pixel_size,
        teacher=teacher,
        model_class=model_class,
        int8=int8,
        overwrite=overwrite,
    )
    if os.environ.get("RANK", "0") != "0":  # one of several processes
        return
    best = run.record["outcome"]["best"]
    scores = best["validation"]
    print(f"{run.folder}: kept step {best['step']}, validation F1 {scores['f1']:.4f}, Fscd {scores['fscd']:.4f}")


@_for_models
def evaluate(
    run: RunFolder,
    dataset: DatasetFolder,
    split: Annotated[str, Option(metavar="NAME", help="train, val or test.")] = "test",
    noise: Noise = 0,
    tta: Annotated[bool, Option("--tta", help="Test-time augmentation: average four quarter turns.")] = False,
    plots: Annotated[Path | None, Option(metavar="DIR", help="Draw the confusion matrix and error maps here.")] = None,
    model_class: ModelOrClass = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Score a trained model on a data set."""
    scores = groundshift.evaluate(
        run, dataset, split=split, noise=noise, tta=tta, plots=plots, model_class=model_class, overwrite=overwrite
    )
    print(format_scores(scores, as_json))


@_for_models
def score(
    prediction: Annotated[Path, Argument(metavar="PREDICTION", help="A mask, or a folder of masks.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A mask, or a folder with the same names.")],
    as_json: AsJson = False,
) -> None:
    """Score masks from any source against the truth."""
    print(format_scores(groundshift.score(prediction, truth), as_json))


@_for_models
def explain(
    run: RunFolder,
    before: Before,
    after: After,
    output: Output,
    bands: Bands = None,
    aoi: Aoi = None,
    model_class: ModelOrClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw saliency maps of a model's prediction for one pair."""
    sheets = groundshift.explain(
        run, before, after, output, bands=bands, aoi=aoi, model_class=model_class, overwrite=overwrite
    )
    print(*sheets, sep="\n")


@_for_models
def benchmark(
    dataset: DatasetFolder,
    output: Output,
    models: Annotated[str, Option(metavar="A,B,...", help="The networks to compare.")],
    seeds: Annotated[int, Option(metavar="N", help="Runs of each model.")] = 1,
    epochs: Epochs = None,
    minutes: Minutes = None,
    recipe: Annotated[
        list[str] | None, Option(metavar="FILE", help="A recipe for the model that it names, or else for all.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", metavar="", help="Run each paper's ablation too.")] = False,
    noise: Noise = 0,
    target: Target = "after",
    bands: TrainingBands = None,
) -> None:
    """Train and test several networks under one protocol. The same command resumes."""
    result = groundshift.benchmark(
        dataset,
        output,
        models=models,
        seeds=seeds,
        epochs=epochs,
        minutes=minutes,
        recipes=recipe or (),
        ablate=ablate,
        noise=noise,
        target=target,
        bands=bands,
    )
    print(result.markdown, end="")


@_for_models
def export(
    run: RunFolder,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    model_class: ModelOrClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a trained model as one ONNX file, for images of any size."""
    print(groundshift.export(run, output, model_class=model_class, overwrite=overwrite))


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # Windows pipes text in a code page that lacks most scripts
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_process()
    try:
        with printing_notices():
            app(prog_name="groundshift")
    except groundshift.GroundshiftError as error:
        message = str(error)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}. Check the path, its permissions and the free disk space."
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
