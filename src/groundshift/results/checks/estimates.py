"""Error-adjusted amounts and accuracies from a stratified sample (Olofsson et al. 2014)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DRAWS = 20_000
_PRIOR = 0.5  # Jeffreys': half an observation each way


@dataclass(frozen=True)
class Stratum:
    name: str
    value: int  # its class on the map
    units: int  # pixels or buildings
    size: float  # square metres, or again the units


def estimate(strata: Sequence[Stratum], counts: NDArray[Any], draws: int = _DRAWS) -> dict[str, Any]:
    """`counts` is `(strata, true classes)`, with an answer in each stratum.

    The figures and standard errors are the paper's. Its normal interval has no width when nothing is found, so `low`
    and `high` are instead the 95% range of what the unchecked units may hold.
    """
    sizes, units = np.array([each.size for each in strata], float), np.array([each.units for each in strata])
    mapped, checked = np.array([each.value for each in strata]), counts.sum(1)
    # The stratum whose answers weigh most gets the whole prior. In all of them, it would add up to phantom change.
    weight = sizes / checked * (units > checked)
    prior = _PRIOR * (weight / (weight.max() or 1)).clip(0.1)
    rng = np.random.default_rng(0)

    def amounts(hits: NDArray[Any]) -> NDArray[np.float64]:
        """`(1 + draws, strata)`: the estimate, then plausible truths."""
        shares = rng.beta(hits + prior, checked - hits + prior, (draws, len(strata)))
        return np.asarray(np.vstack([hits / checked, (hits + rng.binomial(units - checked, shares)) / units]) * sizes)

    classes = []
    for value, hits in enumerate(counts.T):
        found, own = amounts(hits), mapped == value
        total, right = found.sum(1), found[:, own].sum(1)
        variance = sizes**2 * hits * (checked - hits) / checked**2 / (checked - 1).clip(1)
        entry = {
            "mapped": float(sizes[own].sum()),
            **_with_range(total),
            "standard_error": float(variance.sum() ** 0.5),
            "users_accuracy": _with_range(right / sizes[own].sum()) if own.any() else None,
            "producers_accuracy": _with_range(right / total.clip(1e-12)) if hits.any() else None,
        }
        classes.append(entry)
    overall = amounts(counts[np.arange(len(strata)), mapped]).sum(1) / sizes.sum()
    return {"classes": classes, "overall_accuracy": _with_range(overall)}


def _with_range(values: NDArray[np.float64]) -> dict[str, float]:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return {"estimate": float(values[0]), "low": float(min(low, values[0])), "high": float(max(high, values[0]))}
