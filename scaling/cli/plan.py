from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scaling.cli.output import AsJson, format_bytes, format_duration, note, print_json
from scaling.cli.sweep_options import Cluster, SweepPath
from scaling_base.layout import counted, format_table
from scaling_base.quantities import format_quantity

if TYPE_CHECKING:
    from scaling.launch.planning.estimate import Estimate

MOST_LINES = 60


def plan(
    sweep: SweepPath,
    cluster: Cluster = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A sweep folder whose runs and speeds to go by."),
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also draw the design, as a PNG, SVG or PDF."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a sweep's runs, shapes, cost, and how well it will pin the answer. Spends nothing."""
    from scaling.launch.planning.estimate import plan as make_plan

    estimate = make_plan(sweep, cluster, out)
    if figure:
        from scaling.advise.design_figure import save_design_figure

        note(f"Wrote {save_design_figure(estimate.plan, figure)}.")
    if as_json:
        print_json(estimate.totals() | {"runs": estimate.rows()})
    else:
        parts = (_trunk_table(estimate), _drawing(estimate), _totals(estimate))
        typer.echo("\n\n".join(filter(None, parts)))


def _drawing(estimate: "Estimate") -> str:
    from scaling.cli.drawing import draw_design

    points = {(run.row.params, run.row.tokens) for run in estimate.plan.runs}
    ratio = estimate.plan.sweep.design.tokens_per_param
    return draw_design(points, ratio) if len(points) > 1 else ""


def _trunk_table(estimate: "Estimate") -> str:
    trunks: dict[str, list[dict[str, Any]]] = {}
    for row in sorted(
        estimate.rows(), key=lambda row: (row["group"], row["params"], row["tokens"])
    ):
        trunks.setdefault(row["trunk"], []).append(row)
    lines = [_trunk_line(rows) for rows in list(trunks.values())[:MOST_LINES]]
    columns = [name for name in lines[0] if any(line[name] for line in lines)]
    table = format_table(columns, ([line[name] for name in columns] for line in lines))
    more = len(trunks) - len(lines)
    return f"{table}\n... and {more} more trunks; --json lists every run" if more else table


def _trunk_line(rows: list[dict[str, Any]]) -> dict[str, object]:
    row = rows[0]
    depth = "+".join(str(row[key]) for key in ("encoder_depth", "depth") if row.get(key))
    return {
        "group": row["group"],
        "params": format_quantity(row["params"]),
        "width × depth": depth and f"{row['width']} × {depth}",
        "tokens": " ".join(format_quantity(run["tokens"]) for run in rows),
        "lr": f"{row['lr']:.2g}",
        "batch": format_quantity(row["batch_tokens"]),
        "seed": row["seed"] or "",
        "GPUs": row["gpus"] if row["gpus"] > 1 else "",
        "sharing a GPU": row["trunks_per_gpu"] if row.get("trunks_per_gpu", 1) > 1 else "",
        "nodes": row["nodes"] if row["nodes"] > 1 else "",
        "ZeRO": row.get("zero_stage") or "",
        "micro-batch": row.get("micro_batch", ""),
        "recompute": "yes" if row.get("activation_checkpointing") else "",
        "time": format_duration(row["trunk_seconds"]),
        "limit": (row["time_limit_seconds"] and format_duration(row["time_limit_seconds"])) or "",
    }


def _totals(estimate: "Estimate") -> str:
    from scaling.sweep.design import SHARES_IN_BLOCKS, share_in_blocks

    totals = estimate.totals()
    saving = totals["flops_unbranched"] / totals["flops"]
    branching = f"branching saves {saving:.2f}x" if saving > 1.005 else "every run trains alone"
    if (forgone := totals["flops"] / totals["flops_if_branched"]) > 1.05:
        branching += f"; one trunk for each model would save {forgone:.2f}x"
    device = "CPU-hours" if totals["gpu"] == "cpu" else f"GPU-hours on {totals['gpu'].upper()}"
    if totals["gpu_assumed"]:
        device += " (a guess: set `gpu` in the profile)"
    speed = (
        "measured speed" if estimate.measured else "an assumed speed (`submit --pilot` measures it)"
    )
    at_once, is_held_out = "", all(run.row.held_out for run in estimate.plan.runs)
    if estimate.profile:
        devices = counted(totals["gpus_at_once"], "CPU" if totals["gpu"] == "cpu" else "GPU")
        at_once = f", if the cluster gives it {devices} at once"
    lines = [
        f"{counted(len(estimate.plan.runs), 'run')} on {counted(totals['trunks'], 'trunk')}: "
        f"{totals['flops']:.3g} FLOPs ({branching})",
        f"{format_quantity(totals['gpu_hours'])} {device}, at {speed}",
        f"{format_duration(totals['wall_seconds'])} from start to finish{at_once}",
        totals["money"] and f"{totals['money']:,.2f} at the profile's price",
        totals["disk_bytes"] and f"up to {format_bytes(totals['disk_bytes'])} of disk",
        "" if is_held_out else estimate.plan.outlook.describe(),
        totals["before_data"] and "The data does not exist yet, so this rests on expected_data.",
        *estimate.warnings,
    ]
    if embedded := {
        run.row.params for run in estimate.plan.runs if share_in_blocks(run) < SHARES_IN_BLOCKS[0]
    }:
        lines.append(
            f"Up to {format_quantity(max(embedded))} parameters, the models are mostly embedding,"
            " which can bend a law; a smaller vocabulary or larger models would avoid it."
        )
    if small := estimate.trunks_that_might_share:
        lines.append(f"{small} trunks are small enough to share GPUs, if a pilot shows a saving.")
    if totals["gpu_hours"] > (totals["max_gpu_hours"] or float("inf")):
        lines.append(
            f"This is over max_gpu_hours ({totals['max_gpu_hours']:g}), so `submit` will refuse it."
        )
    return "\n".join(filter(None, lines))
