"""Runs of every family, trained by `submit`, and what the commands make of them."""

import gzip
import json
import shutil

import pytest
import torch
import transformers
from torch.nn import functional as F

from scaling.advise.sources import fit_groups
from scaling.cli.generate import generate
from scaling.data.batches import validation_sets
from scaling.infer.convert import convert_run
from scaling.infer.decoding import Decoding
from scaling.infer.text import _fill_spans, generate_text
from scaling.infer.trained import load_run
from scaling.infer.translation import corpus_bleu, read_sentences, translate
from scaling.sweep.store.folder import SweepFolder, find_run
from scaling_base.errors import UserError

SHORT = Decoding(max_tokens=5)


def test_each_family_and_objective_is_fitted_apart_at_its_real_cost(families):
    fits = fit_groups(families)
    kinds = [set(zip(fit.runs.family, fit.runs.objective, strict=True)) for fit in fits.values()]
    assert all(len(kind) == 1 for kind in kinds)
    assert len(kinds) >= 6 and len(set.union(*kinds)) >= 5
    for fit in fits.values():
        runs = fit.runs
        assert fit.cost.flops(runs.params, runs.tokens) == pytest.approx(list(runs.flops), rel=0.1)


@pytest.mark.parametrize("objective", ["next-token", "translation"])
def test_a_converted_run_has_the_same_loss_in_transformers(run_of, objective, tmp_path):
    run = find_run(run_of(objective, "decoder" if objective == "next-token" else None))
    _, architecture = convert_run(run.path, None, tmp_path)
    theirs = getattr(transformers, architecture).from_pretrained(tmp_path)
    validation = next(iter(validation_sets(run.spec.data).values()))
    batch = validation.rows(0, validation.examples)
    inputs, targets = torch.tensor(batch.inputs), torch.tensor(batch.targets)
    if objective == "translation":
        loss = theirs(
            torch.tensor(batch.source), torch.tensor(batch.source_mask), labels=targets
        ).loss
    else:
        loss = F.cross_entropy(theirs(inputs).logits.flatten(0, 1), targets.flatten())
    assert loss.item() == pytest.approx(run.outcome()["loss"], abs=1e-5)
    with pytest.raises(UserError, match="not empty"):
        convert_run(run.path, None, tmp_path)


def test_a_converted_run_translates_alike_with_its_own_tokenizer(run_of, tmp_path):
    sentences = ["one two", "nine five three seven"]
    convert_run(run_of("translation"), None, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    ids = model.generate(**tokenizer(sentences, padding=True, return_tensors="pt"), max_length=32)
    expected = translate(load_run(run_of("translation")), sentences, Decoding())
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == expected


def test_a_file_is_translated_in_order_and_scored(run_of, cli, tmp_path):
    german = ["zwei neun fünf eins", "", "acht drei", "sieben sechs zehn"]
    english = "\ufefftwo nine five one\r\n\r\neight three \r\nseven six ten\r\n\r\n"
    (tmp_path / "en.gz").write_bytes(gzip.compress(english.encode()))
    (tmp_path / "de").write_text("\n".join(german), encoding="utf-8")
    files = ["--file", "en.gz", "--references", "de", "--out", "result"]
    printed = cli("generate", run_of("translation"), *files, "--beams=3", "--json", cwd=tmp_path)
    run = load_run(run_of("translation"))
    sentences = ["two nine five one", "", "eight three", "seven six ten"]
    alone = [text and generate_text(run, text, Decoding(beams=3)) for text in sentences]
    assert read_sentences(tmp_path / "result") == alone
    assert set(alone[0].split()) <= set(german[0].split())
    assert json.loads(printed.stdout)["bleu"] == corpus_bleu(alone, german).score > 0


@pytest.mark.parametrize("text", ["a\n\nb c", "a\r\rb c\r", "\ufeffa \r\n\r\nb c\r\n\r\n"])
def test_sentences_are_read_with_any_line_ending(text, tmp_path):
    (tmp_path / "lines").write_bytes(text.encode())
    assert read_sentences(tmp_path / "lines") == ["a", "", "b c"]


def test_bleu_is_the_geometric_mean_of_precisions():
    bleu = corpus_bleu(["a b c d e"], ["a b c d x"])
    assert bleu.score == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)


@pytest.mark.parametrize(
    ("objective", "family"),
    [("next-token", "decoder"), ("next-token", "lstm"), ("prefix-lm", None)],
)
def test_sampling_continues_a_prompt_and_repeats_with_its_seed(run_of, objective, family):
    run = load_run(run_of(objective, family))
    texts = [generate_text(run, "def f(", Decoding(10, 1.0, seed=seed)) for seed in (0, 0, 1)]
    assert texts[0] == texts[1] != texts[2]
    assert all(text.startswith("def f(") for text in texts)


@pytest.mark.parametrize("objective", ["masked-lm", "span-corruption"])
def test_only_gaps_are_filled(run_of, objective):
    run = load_run(run_of(objective))
    text = generate_text(run, "import <mask> as np", SHORT)
    assert text.startswith("import") and text.endswith(" as np")
    assert objective == "span-corruption" or "<mask>" not in text
    with pytest.raises(UserError, match="mark one in the text with <mask>"):
        generate_text(run, "import numpy", SHORT)


def test_spans_go_where_their_sentinels_were():
    assert _fill_spans([1, 11, 2, 12, 3, 13], [11, 4, 5, 13, 6], 10) == [1, 4, 5, 2, 12, 3, 6]


def test_a_custom_class_is_imported_only_when_trusted(run_of):
    path = run_of("next-token", custom=True)
    with pytest.raises(UserError, match="--trust-code"):
        load_run(path)
    run = load_run(path, trust_code=True)
    assert type(run.model).__name__ == "PowerDecoder"
    assert len(generate_text(run, "def", SHORT)) > 3


def test_mistakes_are_refused_before_anything_is_written(run_of, families, tmp_path):
    two, long, latin = tmp_path / "two", tmp_path / "long", tmp_path / "latin"
    two.write_text("one\ntwo\n")
    long.write_text("one\n\n" + "two " * 40)
    latin.write_text("fünf", encoding="latin-1")
    translator, out = run_of("translation"), tmp_path / "out"
    for folder, options, message in [
        (translator, {"file": two, "references": long}, "2 lines and .* has 3"),
        (translator, {"file": long}, "line 3 has 4. tokens, .* at most 32"),
        (translator, {"file": latin}, "not UTF-8"),
        (translator, {"file": tmp_path / "absent"}, "cannot be read"),
        (translator, {"file": two, "out": two}, "exists"),
        (run_of("masked-lm"), {"file": two}, "not translation"),
        (families, {}, "mixes objectives"),
    ]:
        with pytest.raises(UserError, match=message):
            generate(folder, **{"out": out} | options)
    assert not out.exists()
    assert two.read_text() == "one\ntwo\n"


def test_damaged_weights_are_named(run_of, families, tmp_path):
    shutil.copytree(families, tmp_path / "copy", symlinks=True, ignore=lambda *_: ["code", "jobs"])
    run = SweepFolder.open(tmp_path / "copy").run(run_of("masked-lm").name)
    run.weights.write_bytes(run.weights.read_bytes()[:100])
    with pytest.raises(UserError, match="does not hold this run's weights"):
        load_run(run.path)
