import shutil
from itertools import permutations, product
from pathlib import Path

import pytest
import yaml

from scaling.data.prepare import prepare_data
from scaling.sweep.store.folder import SweepFolder

ROOT = Path(__file__).parent.parent.parent
NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
NUMBERS |= {"six": "sechs", "seven": "sieben", "eight": "acht", "nine": "neun", "ten": "zehn"}


@pytest.fixture(scope="session")
def families(tmp_path_factory, corpus, cli):
    """One sweep folder, with a few tiny runs of each sweeps/family-*.yaml."""
    folder = tmp_path_factory.mktemp("families")
    for language, words in (("en", NUMBERS), ("de", NUMBERS.values())):
        lines = (" ".join(each) + "\n" for n in (2, 3, 4) for each in permutations(words, n))
        (folder / language).write_text("".join(lines), encoding="utf-8")
    prepare_data([folder / "en", folder / "de"], folder / "pairs", vocab=320, pairs=True)
    shutil.copy(ROOT / "sweeps" / "custom_model.py", folder)

    runs = []
    for file in sorted(ROOT.glob("sweeps/family-*.yaml")):
        sweep = yaml.safe_load(file.read_text())
        run = sweep["model"] | {"objective": sweep["objective"], "context": 32}
        if sweep["objective"] == "translation":
            run |= {"preset": "t5-small", "dropout": 0, "data": "pairs"}
            runs.append(run | {"params": "30K", "tokens": "60K"})
        sizes = product(("10K", "15K", "22K"), (1536, 3072))
        runs += [run | {"params": params, "tokens": tokens} for params, tokens in sizes]
    runs.append({"family": "encoder-decoder", "objective": "prefix-lm", "context": 32})
    runs[-1] |= {"params": "10K", "tokens": 2048}
    sweep = {
        "name": "families",
        "data": {"path": str(corpus), "validation_tokens": 1024},
        "train": {"batch_tokens": 256, "warmup_tokens": 1024},
        "runs": runs,
    }
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    cli("submit", folder / "sweep.yaml", "--out", folder / "out", "--wait")
    return folder / "out"


@pytest.fixture(scope="session")
def run_of(families):
    """The folder of the largest run that has an objective and family."""

    def find(objective, family=None, custom=False):
        return [
            run.path
            for run in SweepFolder.open(families).runs()
            if run.spec.data.objective == objective
            and family in (None, run.spec.model.family)
            and custom == bool(run.spec.model.custom)
        ][-1]

    return find
