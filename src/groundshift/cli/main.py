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
Before = Annotated[Path, Argument(metavar="BEFORE", help="The earlier image.")]
After = Annotated[Path, Argument(metavar="AFTER", help="The later image, on the same grid.")]
Bands = Annotated[str | None, Option(metavar="R,G,B", help="Band numbers from 1, if the files do not name them.")]
Backbone = Annotated[str | None, Option(metavar="NAME", help="An alias, a timm name or a .safetensors file.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the training pixels.")]
Minutes = Annotated[float | None, Option(metavar="N", help="A wall-clock budget, validation included.")]
Target = Annotated[str, Option(metavar="NAME", help="SECOND's classes to learn: after, before or transitions.")]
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


def _numbers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.replace(",", " ").replace(";", " ").split()]
    except ValueError as error:
        raise groundshift.GroundshiftError(f"--bands takes numbers such as 3,2,1, not '{text}'.") from error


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
    overwrite: Overwrite = False,
) -> None:
    """Map what changed between two images."""
    result = groundshift.detect(before, after, output, model=model, bands=_numbers(bands), overwrite=overwrite)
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
    as_json: AsJson = False,
) -> None:
    """Score a trained model on a data set."""
    print(format_scores(groundshift.evaluate(run, dataset, split=split), as_json))


@app.command()
def score(
    prediction: Annotated[Path, Argument(metavar="PREDICTION", help="A mask, or a folder of masks.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A mask, or a folder with the same names.")],
    as_json: AsJson = False,
) -> None:
    """Score masks from any source against the truth."""
    print(format_scores(groundshift.score(prediction, truth), as_json))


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
