"""What a run needs to go on after it is stopped, in one file that is replaced whole."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from groundshift.errors import GroundshiftError
from groundshift.models.checkpoint import write_tensors
from groundshift.models.network import Network


@dataclass
class Progress:
    step: int = 0
    done: float = 0  # share of the schedule
    seconds: float = 0  # on the clock, over all attempts
    training_seconds: float = 0
    processes: int | None = None
    validations: int = 0
    validations_planned: int = 0
    validation_pairs: int = 0
    validation_seconds: float = 0  # of one validation
    best: dict[str, Any] | None = None  # the step and validation scores of the kept checkpoint
    log: list[dict[str, float]] = field(default_factory=list)


def save_state(path: Path, network: Network, optimiser: torch.optim.Optimizer, progress: Progress) -> None:
    frozen = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
    tensors = {f"network/{name}": value for name, value in network.state_dict().items() if name not in frozen}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
    write_tensors(path, tensors, {"progress": json.dumps(asdict(progress))})


def load_state(path: Path, network: Network, optimiser: torch.optim.Optimizer) -> Progress:
    weights = network.state_dict()
    moments: dict[int, dict[str, torch.Tensor]] = {}
    try:
        with safe_open(path, "pt") as file:
            progress = Progress(**json.loads(file.metadata()["progress"]))
            for key in file.keys():  # noqa: SIM118
                owner, *place, name = key.split("/")
                holder = weights if owner == "network" else moments.setdefault(int(place[0]), {})
                holder[name] = file.get_tensor(key).clone()  # a view would keep the file open
        network.load_state_dict(weights)
    except (SafetensorError, RuntimeError) as error:
        raise GroundshiftError(f"{path} is damaged, so the run cannot resume. Delete it to start again.") from error
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    # The file holds them row by row, and the fused optimiser takes them to be laid out like their weights.
    for parameter, state in optimiser.state.items():
        state |= {name: torch.empty_like(parameter).copy_(own) for name, own in state.items() if own.ndim}
    return progress
