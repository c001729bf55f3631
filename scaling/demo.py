"""The whole loop on a laptop: text, sweep, law, a forecast put to the test, and an answer."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from scaling.advise.checking import Check, check
from scaling.advise.recommend.adviser import Recommendation, recommend
from scaling.advise.reporting import report, save_figure
from scaling.advise.sources import predict
from scaling.data.prepare import prepare_data
from scaling.launch.planning.estimate import plan
from scaling.launch.progress import wait
from scaling.launch.requirements import require_training
from scaling.launch.submission import Submission, submit
from scaling.spec.record import digest
from scaling.sweep.store.folder import SweepFolder
from scaling_base.errors import UserError
from scaling_base.files import write_atomically
from scaling_base.quantities import format_quantity as amount

NAME = "demo"
VOCABULARY = 512
GRID = {"params": ["20K", "35K", "60K", "100K"], "tokens": ["500K", "800K", "1.25M", "2M"]}
HELD_OUT = {"params": "230K", "tokens": "3.8M"}
BUDGET_FLOPS = 1e13


@dataclass(frozen=True)
class Demo:
    check: Check
    reach: float
    """The held-out run's compute, over that of the largest run in the fit."""
    recommendation: Recommendation
    report: Path


def demo(
    out: Path | str,
    seed: int = 0,
    say: Callable[[str], None] = lambda _: None,
    finish: Callable[[Submission], object] = lambda submission: wait(submission.folder),
) -> Demo:
    """Run again on the same folder, it picks up where it was."""
    require_training()
    folder = SweepFolder.create(Path(out), NAME)
    if folder.name != NAME:
        raise UserError(f"{out} holds the sweep {folder.name!r}; give --out a new folder")

    say("1. Text: Python's standard library.")
    corpus = prepare_data("builtin:python", folder.path / "corpus", vocab=VOCABULARY)
    say(f"   {amount(corpus.train_tokens)} tokens, from a vocabulary of {VOCABULARY}.")

    grid = _write_sweep(folder.path / "sweep.yaml", seed, grid=GRID)
    fitted = plan(grid).runs
    say(
        f"2. Sweep: {len(fitted)} runs, as {fitted.trunk.nunique()} trunks"
        " with a cooldown for each budget."
    )
    finish(submit(grid, folder.path))

    larger = _write_sweep(folder.path / "held-out.yaml", seed, runs=[HELD_OUT])
    (target,) = plan(larger).rows()
    reach = target["flops"] / fitted.flops.max()
    predicted = predict(folder.path, params=target["params"], tokens=target["tokens"])
    (forecast,) = predicted[["params", "tokens", "loss", "low", "high"]].to_dict("records")
    say(
        f"3. Forecast: {amount(target['params'])} parameters on {amount(target['tokens'])} tokens, "
        f"{reach:.1f}x the compute of any run so far, will reach {forecast['loss']:.3f} "
        f"({forecast['low']:.3f} to {forecast['high']:.3f}). Training it now."
    )
    _write_sweep(larger, seed, runs=[HELD_OUT | {"held_out": True, "forecast": forecast}])
    finish(submit(larger, folder.path))

    page = Path(out) / "report.html"
    report(folder.path, page, flops=BUDGET_FLOPS)
    save_figure(folder.path, "forecast", folder.path / "forecast.png")
    return Demo(check(folder.path), reach, recommend(folder.path, flops=BUDGET_FLOPS), page)


def _write_sweep(path: Path, seed: int, **runs: Any) -> Path:
    sweep = {
        "name": NAME,
        "data": "corpus",
        "model": {"family": "decoder", "context": 64},
        "train": {"seed": seed},
        "resources": {"compile": False},  # On a GPU it would take longer than these runs do.
    }
    if path.exists() and _signed(path.read_text().partition("\n")[2]) != path.read_text():
        raise UserError(f"{path} was edited; move it away, or give --out a new folder")
    text = yaml.safe_dump(sweep | runs, sort_keys=False, default_flow_style=None)
    write_atomically(path, _signed(text))
    return path


def _signed(text: str) -> str:
    return f"# From `scaling demo` ({digest(text)[:8]}).\n{text}"
