"""What a run is scored on can change without training it again."""

import pytest

import scaling
from scaling.data.prepare import prepare_data, standard_library_files
from scaling.sweep.store.folder import SweepFolder
from tests.launch import watch


@pytest.fixture(scope="module")
def wiki(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("other") / "wiki"
    prepare_data(standard_library_files()[3::40], folder, tokenizer=corpus / "tokenizer.json")
    return folder


def scores(out):
    return scaling.export(out).filter(regex="^(run|group|loss|bits)").to_dict("list")


@pytest.mark.parametrize("resources", [{}, {"gpus": 2, "zero_stage": 3}], ids=["one", "zero-3"])
def test_new_validation_sets_are_only_scored(sweep_file, corpus, wiki, out, tmp_path, resources):
    before = watch.train(sweep_file(resources=resources), out).rows
    validation = {"own": str(corpus), "wiki_test": str(wiki)}
    data = {"path": str(corpus), "validation": validation, "validation_tokens": 1024}
    again = scaling.submit(sweep := sweep_file(data=data, resources=resources), out)
    assert (again.submitted, again.to_score) == ([], [row["run"] for row in before])
    assert watch.finish(out).counts == {"done": 2}
    assert watch.starts(out) == 2
    assert scaling.submit(sweep, out).finished == 2

    watch.train(sweep, tmp_path / "from-the-start")
    assert scores(out) == scores(tmp_path / "from-the-start")
    assert "loss_wiki_test" in scores(out)
    assert scores(out)["loss"] != [row["loss"] for row in before]

    # The first scores were kept.
    assert scaling.submit(sweep_file(resources=resources), out).finished == 2
    assert scores(out)["loss"] == [row["loss"] for row in before]


def test_a_run_without_weights_keeps_its_loss(sweep_file, corpus, out):
    watch.train(sweep_file(), out)
    before = scores(out)
    SweepFolder(out).runs()[0].weights.unlink()
    with pytest.raises(scaling.UserError, match=r"model\.safetensors is gone"):
        scaling.submit(sweep_file(data={"path": str(corpus), "validation_tokens": 512}), out)
    assert scores(out) == before
