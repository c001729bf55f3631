import pytest
import yaml

from scaling.launch.planning.estimate import plan
from scaling.launch.submission import _store
from scaling.sweep.folder import SweepFolder
from tests.laws.conftest import fitted  # noqa: F401
from tests.laws.ratio_grid import law


@pytest.fixture(scope="session")
def tokens_folder(tmp_path_factory):
    """100B GPT-2 tokens, in a sparse file."""
    folder = tmp_path_factory.mktemp("tokens") / "web"
    folder.mkdir()
    with (folder / "train.bin").open("wb") as file:
        file.truncate(200 * 10**9)
    return folder


@pytest.fixture
def finish(tmp_path):
    """Stores a sweep file's runs as `submit` does, with the law's losses in place of training."""

    def store(file, folder=tmp_path / "out", result=lambda row: {}):
        folder = SweepFolder.create(folder, "made-up")
        for run in plan(file).plan.runs:
            _store(folder, run, {"sweep_file": str(file)})
            loss = law(run.row["params"], run.row["tokens"])
            folder.run(run.name).finish({"state": "done", "loss": loss} | result(run.row))
        return folder.path

    return store


@pytest.fixture
def sweep(tmp_path, tokens_folder, finish):
    """A finished sweep folder. Keywords replace the sweep file's top-level keys."""

    def make(result=lambda row: {}, **keys):
        content = {
            "name": "small",
            "data": str(tokens_folder),
            "grid": {"params": ["30M", "60M", "150M"], "tokens": ["500M", "2B", "8B"]},
        }
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content | keys))
        return finish(tmp_path / "sweep.yaml", result=result)

    return make
