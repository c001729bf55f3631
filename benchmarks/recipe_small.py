"""Is the default recipe within 1% of the tuned loss? Trains three sizes on built-in text.

python benchmarks/recipe_small.py [--out DIR]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import yaml

from scaling.data.prepare import prepare_data
from scaling.launch.planning.estimate import plan
from scaling.launch.progress import wait
from scaling.launch.submission import submit
from scaling.sweep.store.tables import runs_table

SIZES = ["15K", "35K", "80K"]
# Factors on the default rate and batch: each alone, and both together, which is the valley's way.
NEIGHBOURS = [(1, 1), (2, 1), (0.5, 1), (1, 2), (1, 0.5), (2, 2), (0.5, 0.5)]
TARGET = 0.01


def write_sweep(path: Path, runs: list[dict[str, object]]) -> Path:
    sweep = {"name": "recipe", "data": "corpus", "model": {"context": 64}, "runs": runs}
    path.write_text(yaml.safe_dump(sweep | {"grid": {"tokens_per_param": 20}}))
    return path


def main(out: Path) -> bool:
    prepare_data("builtin:python", out / "corpus", vocab=512)
    defaults = plan(write_sweep(out / "default.yaml", [{"params": size} for size in SIZES])).rows()
    around = [
        {"params": size, "lr": run["lr"] * rate, "batch_tokens": int(run["batch_tokens"] * batch)}
        for size, run in zip(SIZES, defaults, strict=True)
        for rate, batch in NEIGHBOURS
    ]
    wait(submit(write_sweep(out / "around.yaml", around), out / "runs").folder)
    runs = runs_table(out / "runs").set_index("run")
    gaps = []
    for default in defaults:
        rivals = runs[runs.params == default["params"]]
        gaps.append(runs.loss[default["run"]] / rivals.loss.min() - 1)
        print(rivals.pivot_table("loss", "batch_tokens", "lr").round(3).to_string(na_rep=""))
        print(
            f"{default['params']:,} parameters: the default (lr {default['lr']}, batch "
            f"{default['batch_tokens']}) is {gaps[-1]:.2%} above the best of {len(rivals)}\n"
        )
    return max(gaps) <= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="Keeps the runs here, and resumes from them.")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(parser.parse_args().out or Path(scratch)))
