"""`scaling evaluate`, against a sweep that knew its sets from the start and against the harness."""

import json
import math
import shutil

import numpy as np
import pytest
import yaml

import scaling
from scaling.data.prepare import prepare_data, standard_library_files
from scaling.sweep.store.folder import SweepFolder
from tests.launch import watch

PROSE = [
    f"{name} sold {number * 7} {thing} at the market, and walked home before the rain came."
    for number, name in enumerate(["Ada", "Chidi", "Mei", "Olof", "Rosa"] * 6)
    for thing in ("pears", "baskets")
]
KINDS = {
    "choices": {"doc_to_text": "{{start}}", "doc_to_choice": "endings", "doc_to_target": "right"},
    "contexts": {"doc_to_text": "right", "doc_to_choice": "endings", "doc_to_target": "start"},
    "words": {"doc_to_text": "{{start}}", "doc_to_target": " {{endings[right][:1]}}"},
    "essays": {"doc_to_text": "start", "doc_to_target": "start", "output_type": "generate_until"},
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """Lines of Python, each to be ended rightly; some are longer than the context."""
    folder, rng = tmp_path_factory.mktemp("tasks"), np.random.default_rng(0)
    lines = [line.split() for line in standard_library_files()[50].read_text().splitlines()]
    lines = [words for words in lines if len(words) > 3 and len(words[-1]) < 12][:40]
    with (folder / "questions.jsonl").open("w") as file:
        for words in lines:
            endings, right = ["größe", "self", "(x)"][: rng.integers(2, 4)], int(rng.integers(2))
            endings[right] = words[-1]
            question = {"start": " ".join(words[:-1])[-25:], "endings": endings, "right": right}
            print(json.dumps(question), file=file)
    for name, keys in KINDS.items():
        task = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}},
            "test_split": "test",
            "output_type": "multiple_choice" if "doc_to_choice" in keys else "loglikelihood",
            "metric_list": [{"metric": "acc"}, *[{"metric": "acc_norm"}] * (name == "choices")],
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(task | keys))
    return folder


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path_factory.getbasetemp() / "datasets"))
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")


def by_the_harness(folder, tasks, names):
    from lm_eval import evaluator
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    model = HFLM(str(folder), device="cpu", dtype="float32", batch_size=8)
    manager = TaskManager(include_path=tasks, include_defaults=False)
    return evaluator.simple_evaluate(
        model, tasks=names, task_manager=manager, num_fewshot=1, bootstrap_iters=0
    )


def test_task_scores_are_the_harnesss_own(sweep_file, out, tmp_path, tasks, cli):
    # One task is scored as each run ends, on two ranks that share the weights, and two later.
    listed = {"names": "choices", "folder": str(tasks), "fewshot": 1}
    sweep = sweep_file(tasks=listed, resources={"gpus": 2, "zero_stage": 3})
    assert watch.train(sweep, out).counts == {"done": 2}
    flags = ("--task-folder", tasks, "--fewshot", 1, "--wait", "--json")
    done = json.loads(cli("evaluate", out, "--tasks", "choices,contexts,words", *flags).stdout)
    assert len(done["to_score"]) == 2 and watch.starts(out) == 2
    assert scaling.evaluate(out, tasks=["words"], task_folder=tasks, fewshot=1).jobs == 0
    assert scaling.submit(sweep, out).jobs == 0

    ours = scaling.export(out).iloc[-1]
    scaling.convert_run(out, ours.run, tmp_path / "converted")
    theirs = by_the_harness(tmp_path / "converted", tasks, ["choices", "contexts", "words"])
    assert ours.acc_norm_choices == theirs["results"]["choices"]["acc_norm,none"]
    for name, samples in theirs["samples"].items():
        assert ours[f"acc_{name}"] == theirs["results"][name]["acc,none"]
        bits = []
        for sample in samples:
            right = 0 if name == "words" else sample["doc"]["right"]
            answer, nats = sample["arguments"][right][1], -sample["filtered_resps"][right][0]
            bits.append(nats / math.log(2) / len(answer.encode()))
        assert ours[f"task_loss_{name}"] == pytest.approx(np.mean(bits), rel=1e-5)
    assert ours.chance_words == 0 and 1 / 3 < ours.chance_choices < 1 / 2

    for names, message in [("essays", "generate_until"), ("a/b", "cannot name a column")]:
        with pytest.raises(scaling.UserError, match=message):
            scaling.evaluate(out, tasks=names, task_folder=tasks)


def test_a_later_validation_set_has_the_loss_that_it_would_have_had(
    sweep_file, corpus, out, tmp_path
):
    (text := tmp_path / "prose.jsonl").write_text(
        "\n".join(json.dumps({"text": it}) for it in PROSE)
    )
    other = tmp_path / "other"
    prepare_data(standard_library_files()[3::40], other, validation=[text], tokenizer=corpus)
    watch.train(sweep := sweep_file(), out)
    before = scaling.export(out)
    scoring = scaling.evaluate(out, {"prose_test": other, "as_text": text})
    assert scoring.to_score == before.run.tolist() and not scoring.submitted
    assert set(scaling.export(out).state) == {"done"}
    assert watch.finish(out).counts == {"done": 2} and watch.starts(out) == 2
    assert scaling.evaluate(out, {"again": other}).jobs == 0

    data = {"path": str(corpus), "validation": {"own": str(corpus), "prose_test": str(other)}}
    watch.train(sweep_file("b.yaml", data=data | {"validation_tokens": 2048}), tmp_path / "b")
    assert scaling.submit(sweep, out).jobs == 0
    later, expected = scaling.export(out), scaling.export(tmp_path / "b")
    assert later[["run", "loss", "group"]].equals(before[["run", "loss", "group"]])
    for name in ("prose_test", "again", "as_text"):
        assert later[f"loss_{name}"].tolist() == pytest.approx(expected.loss_prose_test.tolist())

    trained_on = tmp_path / "seen.py.txt"
    shutil.copy(max(standard_library_files()[::8], key=lambda it: it.stat().st_size), trained_on)
    for sets, message in [
        ({"seen": trained_on}, "is in the training text"),
        ({"lost": tmp_path / "nowhere"}, "validation set lost: .*nowhere"),
        ({"=sum(1)": other}, "cannot name a column"),
        ({}, "give something to score on"),
    ]:
        with pytest.raises(scaling.UserError, match=message):
            scaling.evaluate(out, sets)


def test_a_class_of_ones_own_is_scored_by_its_frozen_code_on_slurm(
    slurm, paced, profile_file, corpus, out, tmp_path
):
    watch.train(paced(grid={"params": "10K", "tokens": 10_240}), out)
    (tmp_path / "paced.py").write_text("raise SystemExit")
    with pytest.raises(scaling.UserError, match="--trust-code"):
        scaling.evaluate(out, {"ids": corpus / "validation.bin"})
    (text := tmp_path / "prose.txt").write_text("\n".join(PROSE))
    scaling.evaluate(out, {"prose": text}, cluster=profile_file(), trust_code=True)
    assert watch.finish(out).counts == {"done": 1}
    (run,) = SweepFolder(out).runs()
    assert run.outcome()["loss_prose"] > 1 and watch.starts(out) == 1
