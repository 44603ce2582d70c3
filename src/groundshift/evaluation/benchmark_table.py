"""A benchmark's rows as a Markdown table."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from groundshift.evaluation.cost import COUNTED_SIDE
from groundshift.metric_names import METRICS

Row = dict[str, Any]  # one model, seed and noise level


def markdown_report(rows: Sequence[Row], protocol: Mapping[str, Any]) -> str:
    multi_class = len(protocol["classes"]) > 2
    metrics = ("f1", "oa", "miou", "sek", "fscd") if multi_class else ("precision", "recall", "f1", "iou", "oa")
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(f"{row['model']} + noise {row['noise']:g}" if row["noise"] else row["model"], []).append(row)

    table = [["Model", *(METRICS[name] for name in metrics), "Epochs", "Parameters (M)", "Multiply-adds (G)", "Mpx/s"]]
    table.append(["---", *["---:"] * (len(table[0]) - 1)])
    for name, seeds in groups.items():
        collapsed = sum(row["collapsed"] for row in seeds)
        table.append(
            [
                f"{name} (collapsed in {collapsed} of {len(seeds)})" if collapsed else name,
                *(_spread([100 * row[metric] for row in seeds]) for metric in metrics),
                f"{fmean(row['epochs'] for row in seeds):.2f}",
                f"{seeds[0]['parameters'] / 1e6:.2f}",
                f"{seeds[0]['multiply_adds'] / 1e9:.1f}",
                f"{fmean(row['megapixels_per_second'] for row in seeds):.2f}",
            ]
        )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in table) + "\n\n" + _notes(rows, protocol)


def _spread(values: Sequence[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _notes(rows: Sequence[Row], protocol: Mapping[str, Any]) -> str:
    seeds = len({row["seed"] for row in rows})
    budget = ", ".join(f"{unit}: {amount:g}" for unit, amount in protocol["budget"].items() if amount)
    notes = [
        f"Test scores in percent: the mean ± standard deviation of {seeds} seeds."
        if seeds > 1
        else "Test scores in percent, from one seed: small differences may be chance.",
        f"Budget for each run, {budget}. Device: {'; '.join(sorted({row['device'] for row in rows}))}.",
        f"Split hashes: train {protocol['train_hash']}, val {protocol['val_hash']}, test {protocol['test_hash']}.",
        f"Test tiles of up to {rows[0]['tile']} px. SeK protocol: {rows[0]['sek_protocol']}.",
        f"Multiply-adds are for one {COUNTED_SIDE} px pair; speed is the network alone, in megapixels of pair.",
        f"**{len(protocol['leaks'])} test images are also in train or validation**, which flatters every score. "
        "protocol.json names them."
        if protocol["leaks"]
        else "No test image was found in train or validation.",
    ]
    return "".join(f"- {note}\n" for note in notes)
