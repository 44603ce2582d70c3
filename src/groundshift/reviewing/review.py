"""The `review` command."""

from dataclasses import replace
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from groundshift.accuracy.exchange import export_sample as write_sample
from groundshift.accuracy.exchange import import_answers
from groundshift.accuracy.samples import current_sample, new_sample
from groundshift.accuracy.sampling_design import DEFAULT_POINTS
from groundshift.errors import GroundshiftError, missing_extra
from groundshift.files import locked
from groundshift.models.permission import allow_class
from groundshift.pipeline.request import load_request
from groundshift.results.folder import interrupted_publications, publish
from groundshift.results.result import Result
from groundshift.reviewing.workspace import open_shared_workspace, open_workspace
from groundshift.sources.opening import Address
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
    model_class: Any = None,
) -> Result:
    """Serve the review app on this machine until it is interrupted, and return the result as it then stands.

    With `export_sample` or `import_sample`, it only writes the sample to that file, or reads it back.
    `before` and `after` say where the images are, if they have moved.
    """
    allow_class(model_class)
    for stopped in interrupted_publications(Path(folder)):
        with locked(Path(folder)):
            publish(stopped)
    result = Result(folder)
    sample = current_sample(result.folder, result.record)
    if export_sample and import_sample:
        raise GroundshiftError("Give --export-sample or --import-sample, not both.")
    if points is not None and sample and points != len(sample.points):
        say(f"This map already has its sample of {len(sample.points)} points, which is kept.")
    points = DEFAULT_POINTS if points is None else points
    if export_sample:
        if not sample:
            new_sample(result, points)
        write_sample(result, Path(export_sample))
        return result

    request = load_request(result.folder)
    request = replace(request, before=fspath(before or request.before), after=fspath(after or request.after))
    if import_sample:
        with open_shared_workspace(result, request, points) as workspace:
            if not import_answers(result, Path(import_sample)).represents(result.record):
                say("That sample was drawn from other ground, so its answers are kept but give no estimate here.")
            with workspace.rewrite_lock:
                workspace.require_unreplaced_result()
                return workspace.apply_saved_edits()
    if not all(map(find_spec, ("fastapi", "uvicorn", "xstatic"))):
        raise missing_extra("The review app", "review")
    from groundshift.reviewing.server import serve

    with open_workspace(result, request, points) as workspace:
        serve(workspace, port, browser)
    return Result(result.folder)
