"""The `review` command."""

from dataclasses import replace
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path

from groundshift.errors import GroundshiftError, missing_extra
from groundshift.files import claimed
from groundshift.imagery.opening import Address
from groundshift.pipeline.request import load_request
from groundshift.results.amend import apply_answers
from groundshift.results.checks.design import DEFAULT_POINTS
from groundshift.results.checks.exchange import export_sample as write_sample
from groundshift.results.checks.exchange import import_answers
from groundshift.results.checks.samples import current_sample, map_key, new_sample
from groundshift.results.folder import half_published, publish
from groundshift.results.result import Result
from groundshift.reviewing.workspace import open_workspace
from groundshift.terminal import say


def review(
    folder: str | PathLike[str],
    *,
    port: int = 0,
    browser: bool = True,
    export_sample: str | PathLike[str] | None = None,
    import_sample: str | PathLike[str] | None = None,
    points: int | None = None,
    before: Address | None = None,
    after: Address | None = None,
) -> Result:
    """Serve the review app on this machine until it is interrupted, and return the result as it then stands.

    With `export_sample` or `import_sample`, it only writes the sample to that file, or reads it back.
    `before` and `after` say where the images are, if they have moved.
    """
    for stopped in half_published(Path(folder)):
        with claimed(Path(folder)):
            publish(stopped)
    result = Result(folder)
    sample = current_sample(result.folder, result.summary)
    if export_sample and import_sample:
        raise GroundshiftError("Give --export-sample or --import-sample, not both.")
    if points is not None and sample and points != len(sample.points):
        say(f"This map already has its sample of {len(sample.points)} points, which is kept.")
    points = DEFAULT_POINTS if points is None else points
    if export_sample:
        write_sample(sample or new_sample(result, points), result.grid, Path(export_sample))
        return result
    if not import_sample and not find_spec("nicegui"):
        raise missing_extra("The review app", "review")

    request = load_request(result.folder)
    request = replace(request, before=fspath(before or request.before), after=fspath(after or request.after))
    with open_workspace(result, request, points) as workspace:
        if import_sample:
            if import_answers(result.folder, Path(import_sample)).content["map"] != map_key(result.summary):
                say("They are for an earlier version of the map, so they are kept but give no estimate for this one.")
            return apply_answers(result, workspace.figures)
        from groundshift.reviewing.server import serve

        serve(workspace, port, browser)
    return Result(result.folder)
