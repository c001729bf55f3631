from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from scaling.data.batches import IGNORED, training_batches, validation_sets
from scaling.data.objectives import MaskedLM, SpanCorruption
from scaling.data.order import key, permute, random_bits
from scaling.data.tokens.codec import Codec
from scaling_base.errors import UserError

TASKS = [
    ("decoder", "next-token"),
    ("encoder", "masked-lm"),
    ("encoder-decoder", "prefix-lm"),
    ("encoder-decoder", "span-corruption"),
]


def whole(step):
    return step.rows(0, step.examples)


def all_steps(spec, batch_tokens, seed=0):
    batches = training_batches(spec, batch_tokens, seed)
    return [batches.at(step) for step in range(spec.max_tokens // batch_tokens)]


def first_tokens(spec, batch_tokens=64, seed=0):
    steps = all_steps(spec, batch_tokens, seed)
    return [token for step in steps for token in whole(step).inputs[:, 0].tolist()]


def test_random_bits_are_splitmix64():
    """The reference implementation's first outputs from a state of zero."""
    bits = random_bits(np.uint64(0), np.arange(1, 4)).tolist()
    assert bits == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@given(st.integers(1, 5000), st.integers(0, 99))
def test_a_permutation_holds_everything_once(size, seed):
    assert sorted(permute(np.arange(size), size, key(seed))) == list(range(size))


def test_a_permutation_is_well_mixed():
    size = 10**9
    shuffled = permute(np.arange(20_000), size, key(0))
    assert abs(np.corrcoef(shuffled[:-1], shuffled[1:])[0, 1]) < 0.03
    assert np.histogram(shuffled, 10, (0, size))[0] == pytest.approx(2000, rel=0.1)


def test_one_pass_predicts_every_token_once_and_then_stops(describe, counting):
    spec = describe(counting("a", 0, 40_001), context=4)
    steps = all_steps(spec, 400)
    inputs, targets = (np.concatenate([whole(step)[i] for step in steps]) for i in (0, 1))
    assert (targets == inputs + 1).all()
    assert sorted(targets.ravel()) == list(range(1, 40_001))
    for step in (-1, 100):
        with pytest.raises(UserError, match="max_epochs"):
            training_batches(spec, 400, 0).at(step)


def test_the_order_depends_on_the_seed_alone(describe, counting):
    folder = counting("a", 0, 6401)
    order = first_tokens(describe(folder))
    assert order == first_tokens(describe(folder), batch_tokens=160)
    assert order != first_tokens(describe(folder), seed=1)
    twice = first_tokens(describe(folder, max_epochs=2))
    assert twice[:400] == order
    assert twice[400:] != order
    assert sorted(twice[400:]) == sorted(order)


@pytest.mark.parametrize(("family", "objective"), TASKS)
def test_an_example_is_the_same_in_any_batch_on_any_rank(describe, text_set, family, objective):
    spec = describe(text_set, family, objective, context=40)
    step = training_batches(spec, 320, 3).at(5)
    batch, halves = whole(step), training_batches(spec, 160, 3)
    ranks = [step.rows(start, start + 3) for start in (0, 3, 6, 9)]
    for parts in (ranks, [whole(halves.at(10)), whole(halves.at(11))]):
        for index, array in enumerate(batch):
            if array is not None:
                assert (array == np.concatenate([part[index] for part in parts])).all()
                assert array.dtype == np.int64
                assert array.max() < spec.vocab_size
    assert (step.examples, step.tokens) == (8, 320)
    assert step.target_tokens == (batch.targets != IGNORED).sum()
    assert set(step.input_lengths) == {batch.inputs.shape[1]} == {spec.input_length}
    source_length = 0 if batch.source is None else batch.source.shape[1]
    assert set(step.source_lengths) == {source_length} == {spec.source_length}


def test_masked_lm_follows_berts_proportions():
    windows = np.random.default_rng(0).integers(0, 1000, (2000, 100))
    batch = MaskedLM(100, 1000).batch(windows, key(0), 0)
    chosen = batch.targets != IGNORED
    assert (chosen.sum(1) == 15).all()
    assert chosen.mean(0) == pytest.approx(0.15, abs=0.03)
    assert (np.where(chosen, batch.targets, batch.inputs) == windows).all()
    assert (batch.inputs[chosen] == 1000).mean() == pytest.approx(0.8, abs=0.01)
    assert (batch.inputs == windows)[chosen].mean() == pytest.approx(0.1, abs=0.01)


@given(st.integers(4, 600), st.integers(0, 10**9))
def test_spans_put_back_give_the_text(context, first):
    objective = SpanCorruption(context, 1000)
    batch = objective.batch(np.tile(np.arange(context), (3, 1)), key(0), first)
    assert (batch.inputs[:, 0] == 1000).all()
    assert (batch.inputs[:, 1:] == batch.targets[:, :-1]).all()
    for source, targets in zip(batch.source, batch.targets, strict=True):
        *spans, end = np.split(targets, np.flatnonzero(targets > 1000))[1:]
        assert end.tolist() == [1000 + objective.special_tokens - 1]
        assert all(len(span) > 1 for span in spans)
        fills = {span[0]: span[1:] for span in spans}
        assert [t for token in source for t in fills.get(token, [token])] == list(range(context))
        assert not ((source[1:] > 1000) & (source[:-1] > 1000)).any()


def test_span_corruption_has_t5s_lengths():
    """T5 turns 568 tokens into 512 and 114, each with an end token that only our targets have."""
    objective = SpanCorruption(568, 32_000)
    assert (objective.source_length, objective.input_length) == (511, 114)


def test_prefix_lm_continues_its_source(describe, counting):
    spec = describe(counting("a", 0, 4000), "encoder-decoder", "prefix-lm", context=9)
    batch = whole(training_batches(spec, 90, 0).at(0))
    assert (np.diff(np.hstack([batch.source, batch.targets])) == 1).all()
    assert (batch.inputs[:, 0] == spec.text_vocab_size).all()
    assert (batch.inputs[:, 1:] == batch.targets[:, :-1]).all()


def test_unique_tokens_repeats_the_start_of_the_usual_order(describe, counting):
    folder = counting("a", 0, 6401)
    spec = describe(folder, unique_tokens=1600, max_epochs=3)
    assert (spec.unique_tokens, spec.max_tokens) == (1600, 4800)
    order, usual = first_tokens(spec), first_tokens(describe(folder))[:100]
    assert order[:100] == usual
    assert sorted(order[100:200]) == sorted(order[200:]) == sorted(usual)
    assert describe(folder, unique_tokens=1600).max_tokens > 1000 * 1600


def test_a_repeated_example_is_masked_anew(describe, counting):
    spec = describe(counting("a", 0, 4000), "encoder", context=64, unique_tokens=64, max_epochs=5)
    assert len({whole(step).targets.tobytes() for step in all_steps(spec, 64)}) == 5


def test_a_mixture_keeps_its_weights_throughout_and_repeats_nothing(describe, counting):
    weights = {counting("a", 0, 16_001): 5, counting("b", 20_000, 3201): 2}
    weights[counting("c", 40_000, 8001)] = 3
    spec = describe(mixture=weights)
    assert spec.max_tokens == pytest.approx(3200 / 0.2, abs=6 * 16)
    order = first_tokens(spec, 16)
    assert len(set(order)) == len(order)
    for start in range(0, 900, 50):
        counts = np.bincount(np.array(order[start : start + 100]) // 20_000)
        assert counts == pytest.approx([50, 20, 30], abs=2)
    sets = validation_sets(spec)
    assert list(sets) == ["validation", "a", "b", "c"]
    targets = whole(sets["validation"]).targets
    assert np.bincount(targets[targets >= 0] // 20_000) == pytest.approx([500, 200, 300], abs=1)
    assert describe(mixture=dict(reversed(weights.items()))).fingerprint == spec.fingerprint
    assert len(set(first_tokens(describe(mixture=weights, unique_tokens=800, max_epochs=4)))) == 50


def pairs_of(step, codec):
    batch = whole(step)
    mask = np.ones_like(batch.source, bool) if batch.source_mask is None else batch.source_mask
    assert (mask.sum(1) == step.source_lengths).all()
    assert ((batch.targets != IGNORED).sum(1) == step.input_lengths).all()
    for source, real, inputs, targets in zip(batch.source, mask, *batch[:2], strict=True):
        targets = targets[targets != IGNORED]
        assert inputs[: len(targets)].tolist() == [codec.start, *targets[:-1]]
        assert source[real][-1] == targets[-1] == codec.end
        yield codec.decode(source[real]), codec.decode(targets)


@pytest.mark.parametrize("batch_tokens", [70, 400, 5000])
def test_pairs_come_once_in_batches_of_the_size_asked(
    describe, pair_set, sentence_pairs, batch_tokens
):
    spec = describe(pair_set, "encoder-decoder", context=64)
    steps, codec = all_steps(spec, batch_tokens), Codec(spec)
    seen = [pair for step in steps for pair in pairs_of(step, codec)]
    assert len(set(seen)) == len(seen) > 0.88 * len(sentence_pairs)
    assert set(seen) <= set(sentence_pairs)
    assert np.mean([step.tokens for step in steps]) == pytest.approx(batch_tokens, rel=0.003)
    padded = sum(whole(step).source.size + whole(step).inputs.size for step in steps)
    assert padded < 1.15 * sum(step.tokens for step in steps)


def test_epochs_of_pairs_do_not_overlap_or_depend_on_how_many_are_allowed(describe, pair_set):
    once = describe(pair_set, "encoder-decoder", context=20)
    thrice = describe(pair_set, "encoder-decoder", context=20, max_epochs=3)
    codec = Codec(once)
    short, long = ([list(pairs_of(s, codec)) for s in all_steps(x, 333)] for x in (once, thrice))
    assert long[: len(short)] == short
    assert set(Counter(pair for step in long for pair in step).values()) <= {2, 3}
    assert max(step.source_lengths.max() for step in all_steps(once, 333)) == 20


@pytest.mark.parametrize("context", [7, 64, 50_000])
def test_every_context_is_scored_on_the_same_tokens(describe, text_set, context):
    spec = describe(text_set, context=context)
    (scored,) = validation_sets(spec).values()
    targets = np.concatenate(
        [scored.rows(i, i + 50).targets for i in range(0, scored.examples, 50)]
    )
    ids = np.fromfile(text_set / "validation.bin", "<u2")[1:].tolist()
    assert targets[targets != IGNORED].tolist() == ids
    assert scored.target_tokens == spec.validation_tokens == len(ids)
    text = Tokenizer.from_file(str(text_set / "tokenizer.json")).decode(ids)
    assert scored.target_bytes == len(text.encode())


def test_bytes_are_those_of_the_scored_targets(describe, text_set, pair_set):
    spec = describe(text_set, validation_tokens=1000)
    (scored,) = validation_sets(spec).values()
    targets = whole(scored).targets
    assert scored.target_tokens == 1000
    assert scored.target_bytes == len(Codec(spec).decode(targets[targets >= 0]).encode())
    for context in (20, 64):
        spec = describe(pair_set, "encoder-decoder", context=context)
        (scored,) = validation_sets(spec).values()
        assert scored.target_bytes == sum(
            len(de.encode()) for _, de in pairs_of(scored, Codec(spec))
        )


def test_the_codec_lays_text_out_as_training_does(describe, text_set, pair_set):
    spec = describe(pair_set, "encoder-decoder", context=64)
    codec, source = Codec(spec), training_batches(spec, 200, 0).at(0).rows(0, 1).source[0]
    assert codec.encode_source(codec.decode(source) + "\n") == source.tolist()

    codec = Codec(describe(text_set))
    assert codec.encode_prompt("") == [codec.end]
    assert codec.start is None
    assert "".join(codec.labels(codec.encode_prompt("def f(<mask>):"))) == "def f(<mask>):"
    assert Codec(describe(text_set, "encoder")).encode_prompt("a <mask>")[-1] == 512

    codec = Codec(describe(text_set, "encoder-decoder", context=40))
    ids = codec.encode_source("a <mask> b <mask>")
    assert [token for token in ids if token >= 512] == [513, 514]
    assert codec.decode(ids) == "a<mask> b<mask>"
    with pytest.raises(UserError, match="at most 2"):
        codec.encode_source("<mask>" * 3)
