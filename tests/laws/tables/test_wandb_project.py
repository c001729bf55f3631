"""The real client against a stand-in server on loopback."""

import json
import os
import subprocess
import sys

import pytest

from tests.laws.synthetic import HOFFMANN, grid
from tests.tracking.wandb_server import WandbServer

pytest.importorskip("wandb")

STEPS = 12_000


class Project(WandbServer):
    """Serves ten runs a page. Run `r24` has a long history; `r3` stopped evaluating halfway."""

    def __init__(self):
        super().__init__()
        self.table = grid()
        self.histories = {run.run: self._history(run) for run in self.table.itertuples()}

    def _history(self, run):
        steps = STEPS if run.run == "r24" else 10
        rows = [
            {"_step": step, "train/tokens": run.tokens * (step + 1) / steps}
            for step in range(steps)
        ]
        for row in rows[: 5 if run.run == "r3" else None]:
            row["eval/loss"] = run.loss * (steps / (row["_step"] + 1)) ** 0.1
        return rows

    def _node(self, run):
        history = self.histories[run.run]
        summary = {key: value for row in history for key, value in row.items()}
        keys = {key: {"typeCounts": [{"type": "number", "count": 1}]} for key in summary}
        return {
            "id": run.run,
            "name": run.run,
            "displayName": "twin" if run.run in ("r0", "r1") else run.run,
            "state": "crashed" if run.run == "r7" else "finished",
            "group": None,
            "config": json.dumps({"model": {"value": {"n_params": run.params}}}),
            "summaryMetrics": json.dumps(summary | {"plot": {"_type": "image-file", "size": 3}}),
            "systemMetrics": "{}",
            "historyLineCount": len(history),
            "historyKeys": {"lastStep": len(history) - 1, "keys": keys},
        }

    def answer(self, operation, given):
        nodes = {run.run: run for run in self.table.itertuples()}
        if operation == "Runs":
            start = int(given.get("cursor") or 0)
            edges = [
                {"node": self._node(run), "cursor": str(position)}
                for position, run in enumerate(nodes.values(), 1)
            ][start : start + 10]
            info = {"endCursor": str(start + 10), "hasNextPage": start + 10 < len(nodes)}
            page = {"runCount": len(nodes), "runs": {"edges": edges, "pageInfo": info}}
            return {"project": page if given["project"] == "sweep" else None}
        if operation == "RunHistoryKeys":
            return {"project": {"run": self._node(nodes[given["name"]])}}
        if operation == "RunParquetHistory":
            live = {"parquetUrls": [], "liveData": self.histories[given["runName"]][:1]}
            return {"project": {"run": {"parquetHistory": live}}}
        if operation == "SampledHistoryPage":
            spec = json.loads(given["spec"])
            rows = [
                {key: row[key] for key in spec["keys"]}
                for row in self.histories[given["run"]][spec["minStep"] : spec["maxStep"] + 1]
                if row.keys() >= set(spec["keys"])
            ]
            return {"project": {"run": {"sampledHistory": [rows[: spec["samples"]]]}}}
        return super().answer(operation, given)


@pytest.fixture
def environment(tmp_path):
    server = Project()
    folders = {f"WANDB_{name}DIR": str(tmp_path) for name in ("", "CACHE_", "CONFIG_", "DATA_")}
    yield os.environ | folders | {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40}
    server.shutdown()
    server.server_close()


def test_every_page_and_every_step_is_read(environment):
    script = (
        "import json, scaling_laws as laws\n"
        "table = laws.read_table('wandb:lab/sweep')\n"
        "steps = int(table.curves.run.eq('r24').sum())\n"
        "print(json.dumps(laws.fit(table, draws=0).summary() | {'steps': steps}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["steps"] == STEPS
    assert found["runs"] == 23
    assert {run["run"]: run["reason"] for run in found["left_out"]} == {
        "r3": "a mid-run checkpoint",
        "r7": "not finished: crashed",
    }
    assert found["laws"]["chinchilla"]["constants"] == pytest.approx(HOFFMANN, rel=1e-5)


def test_a_missing_project_is_named(environment, cli):
    assert (
        "Could not find project swep"
        in cli("fit", "wandb:lab/swep", env=environment, ok=False).stderr
    )


def test_a_run_is_projected_from_its_history(environment, cli):
    """Every history is one power law, so the first half of `r3` tells its end exactly."""
    run = grid().set_index("run").loc["r3"]
    sizes = ("--params", str(run.params), "--tokens", str(run.tokens))
    curve = ("--curve", "wandb:lab/sweep", "--run", "r3")
    found = cli("check", "wandb:lab/sweep", *curve, *sizes, "--json", env=environment)
    assert json.loads(found.stdout)["loss"] == pytest.approx(run.loss, rel=0.002)
