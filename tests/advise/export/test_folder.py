"""What is written, what is left out, and what is never touched."""

import pytest

from scaling.advise import export
from scaling.advise.export import export_run
from scaling.spec.model import ModelSpec
from scaling.spec.training import TrainSpec
from scaling_base.errors import UserError
from tests.advise.export.runs import training
from tests.model.specimens import small_spec


def both(reason):
    return {"OLMo-core": reason, "torchtitan": reason}


@pytest.mark.parametrize(
    ("settings", "changes", "reasons"),
    [
        ({}, {}, {}),
        ({}, {"optimizer": "muon"}, dict.fromkeys(export.TRAINERS, "optimizer: muon")),
        ({"dropout": 0.1}, {}, dict.fromkeys(export.TRAINERS, "dropout: 0.1")),
        ({"norm_position": "post"}, {}, dict.fromkeys(export.TRAINERS, "norm_position: p")),
        ({"attention": "block-sparse"}, {}, dict.fromkeys(export.TRAINERS, "attention: ")),
        ({"family": "lstm"}, {}, {"transformers": "LSTM"} | both("family: lstm")),
        ({"preset": "t5-small"}, {}, {"transformers": "attention scores"} | both("family: ")),
        ({"preset": "gpt2-small"}, {}, both("positions: learned; activation: gelu-tanh")),
        ({}, {"label_smoothing": 0.1}, both("label_smoothing: 0.1")),
        ({}, {"schedule": "inverse-sqrt"}, {"torchtitan": "schedule: inverse-sqrt"}),
        ({"preset": "llama", "bias": True}, {}, {"torchtitan": "bias: true"}),
    ],
)
def test_a_trainer_that_would_change_the_run_is_left_out(settings, changes, reasons, tmp_path):
    exported = export_run(tmp_path / "new", small_spec(**settings), training(**changes))
    assert set(exported.files) == set((tmp_path / "new").iterdir())
    assert set(exported.trainers) == set(export.TRAINERS) - set(reasons)
    readme = (tmp_path / "new/README.md").read_text()
    assert "| `lr` | 0.013 |" in readme
    for trainer, reason in reasons.items():
        assert reason in exported.left_out[trainer]
        assert exported.left_out[trainer] in readme


def test_no_setting_is_newer_than_the_exports():
    """A new one must be handed over or refused by each trainer, and only then counted here."""
    assert (len(ModelSpec.model_fields), len(TrainSpec.model_fields)) == (23, 14)


def test_no_file_is_replaced(tmp_path):
    mine = tmp_path / "training_args.json"
    mine.write_text("mine")
    with pytest.raises(UserError, match=r"training_args\.json exists"):
        export_run(tmp_path, small_spec(), training())
    with pytest.raises(UserError, match="is a file"):
        export_run(mine, small_spec(), training())
    assert list(tmp_path.iterdir()) == [mine]
    assert mine.read_text() == "mine"


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def write_two_files(path, text):
        if len(list(tmp_path.iterdir())) == 2:
            raise OSError("No space left on device")
        path.write_text(text)

    monkeypatch.setattr(export, "write_atomically", write_two_files)
    with pytest.raises(OSError, match="No space"):
        export_run(tmp_path, small_spec(), training())
    assert not list(tmp_path.iterdir())
