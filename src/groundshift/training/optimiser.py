"""AdamW or Muon, with a ceiling on the learning rate of the parameters that need one."""

from itertools import groupby
from typing import Any

import torch

from groundshift.models.network import Network
from groundshift.training.muon import Muon


def make_optimiser(
    network: torch.nn.Module, peak_rate: float, weight_decay: float, name: str = "adamw"
) -> torch.optim.Optimizer:
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    limits = network.rate_limits() if isinstance(network, Network) else {}
    peaks = {parameter: min(limit, peak_rate) for parameter, limit in limits.items()}
    # A stopped run's state numbers the parameters in this order.
    matrices_first = sorted(trainable, key=lambda parameter: parameter.ndim <= 1)
    groups: list[dict[str, Any]] = [
        {"params": list(own), "peak": peak, "weight_decay": weight_decay * decays}
        for (decays, peak), own in groupby(matrices_first, lambda each: (each.ndim > 1, peaks.get(each, peak_rate)))
    ]
    return Muon(groups, network) if name == "muon" else torch.optim.AdamW(groups, fused=True)


def set_rates(optimiser: torch.optim.Optimizer, share_of_peak: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = share_of_peak * group["peak"]
