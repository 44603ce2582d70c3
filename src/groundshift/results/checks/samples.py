"""Samples and their answers on disk. Each belongs to one map, and none is ever removed."""

import hashlib
import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from groundshift.files import read_versioned, write_json
from groundshift.results.checks.design import draw
from groundshift.results.checks.estimates import Stratum, estimate
from groundshift.results.decisions import scene_key
from groundshift.results.names import REVIEW
from groundshift.results.result import Result

FORMAT_VERSION = 1
CANNOT_TELL = "can't tell"


def map_key(summary: dict[str, Any]) -> str:
    names = [entry["name"] for entry in summary["classes"]]
    identity = scene_key(summary["inputs"]), summary["map_sha256"], names, summary["settings"]["footprints"]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


@dataclass(frozen=True)
class Sample:
    path: Path
    content: dict[str, Any]

    @property
    def points(self) -> list[dict[str, Any]]:
        """`answer` is a class's name, "can't tell" or None."""
        return list(self.content["points"])

    @property
    def choices(self) -> list[str]:
        return [*self.content["classes"], CANNOT_TELL]

    def record(self, answers: dict[str, str]) -> None:
        """By the points' ids. An answer that is replaced stays on file."""
        for point in self.points:
            if (answer := answers.get(point["id"])) and answer != point["answer"]:
                if point["answer"]:
                    point.setdefault("earlier_answers", []).append(point["answer"])
                point["answer"] = answer
        write_json(self.path, self.content)

    def findings(self) -> dict[str, Any]:
        """With estimates, once every stratum has an answer."""
        strata, choices = [Stratum(**each) for each in self.content["strata"]], self.choices
        counts = np.zeros((len(strata), len(choices)), int)
        for point in self.points:
            if point["answer"]:
                counts[point["stratum"], choices.index(point["answer"])] += 1
        found = {key: self.content[key] for key in ("drawn", "seed", "unit")}
        found |= {"points": len(self.points), "answered": int(counts.sum()), "cannot_tell": int(counts[:, -1].sum())}
        found["strata"] = [
            asdict(stratum) | {"answers": dict(zip(choices, row, strict=True))}
            for stratum, row in zip(strata, counts.tolist(), strict=True)
        ]
        if counts[:, :-1].any(1).all():
            found |= estimate(strata, counts[:, :-1])
            found["classes"] = [{"name": name} | own for name, own in zip(choices, found["classes"], strict=False)]
        return found


def all_samples(folder: Path) -> list[Sample]:
    return [
        Sample(path, read_versioned(path, FORMAT_VERSION)) for path in sorted(folder.glob(f"{REVIEW}/sample-*.json"))
    ]


def current_sample(folder: Path, summary: dict[str, Any]) -> Sample | None:
    return next((each for each in all_samples(folder) if each.content["map"] == map_key(summary)), None)


def new_sample(result: Result, points: int) -> Sample:
    number = 1 + max((each.content["seed"] for each in all_samples(result.folder)), default=0)
    strata, places = draw(result, points, seed=number)
    key = map_key(result.summary)
    content = {
        "format_version": FORMAT_VERSION,
        "map": key,
        "seed": number,
        "drawn": datetime.now(UTC).isoformat(timespec="seconds"),
        "unit": "buildings" if "buildings" in result.summary else "m2" if result.grid.pixel_size_m else "pixels",
        "classes": result.classes,
        "strata": [*map(asdict, strata)],
        # The leading letter keeps a spreadsheet from reading a number or a date.
        "points": [{"id": f"s{number}{key[:5]}p{n:03}", **place, "answer": None} for n, place in enumerate(places, 1)],
    }
    (result.folder / REVIEW).mkdir(exist_ok=True)
    sample = Sample(result.folder / REVIEW / f"sample-{number:03}.json", content)
    sample.record({})
    return sample


def with_checks(summary: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`check` is this map's. `earlier_checks` are of other maps, and say nothing of this one's accuracy."""
    summary = summary | {"check": None, "earlier_checks": []}
    for sample in all_samples(folder):
        if sample.content["map"] == map_key(summary):
            summary["check"] = sample.findings()
        elif answered := sum(bool(point["answer"]) for point in sample.points):
            summary["earlier_checks"].append({"drawn": sample.content["drawn"], "answered": answered})
    return summary
