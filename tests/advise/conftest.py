import numpy as np
import pytest
import yaml

from tests import made_up
from tests.laws.conftest import fitted  # noqa: F401
from tests.laws.ratio_grid import law


@pytest.fixture(scope="session")
def tokens_folder(tmp_path_factory):
    """100B GPT-2 tokens, in a sparse file whose end, which is held out, is not blank."""
    folder = tmp_path_factory.mktemp("tokens") / "web"
    folder.mkdir()
    with (folder / "train.bin").open("wb") as file:
        end = np.random.default_rng(0).integers(50_257, size=4_000_000, dtype=np.uint16)
        file.seek(200 * 10**9 - end.nbytes)
        file.write(end.tobytes())
    return folder


@pytest.fixture
def finish(tmp_path):
    """Submits a sweep file, with the law's losses in place of training."""

    def store(file, folder=tmp_path / "out", result=lambda row: {}):
        def outcome(row):
            return {"loss": law(row["params"], row["tokens"])} | result(row)

        return made_up.finish(file, folder, outcome)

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
