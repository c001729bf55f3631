import itertools
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from scaling.infer.convert import save_for_transformers
from scaling.infer.decoding import Decoding, Sequences, choose, decode
from scaling.spec.model import ModelSettings
from scaling.spec.shapes import resolve_model
from scaling_base.errors import UserError
from tests.model.specimens import CONTEXT, SHAPE, scrambled, small_spec, sources, specs, tokens

METHODS = [{}, {"beams": 3}, {"temperature": 1.0, "top_p": 0.9}]


@given(specs(("decoder", "encoder-decoder", "lstm")), st.sampled_from(METHODS))
def test_cached_decoding_equals_uncached_even_past_the_context(spec, method):
    model, results = scrambled(spec).double(), []
    for cached in (True, False):
        sequences = Sequences(model, spec, tokens(3, CONTEXT - 6), *sources(spec, batch=3))
        if not cached:
            sequences.cache = None
        results.append(decode(sequences, Decoding(max_tokens=10, **method), end=5))
    assert results[0] == results[1]


@pytest.mark.parametrize("beams", [1, 4])
def test_a_sentence_decodes_alike_alone_and_in_a_batch(beams):
    spec = small_spec(family="encoder-decoder", tied_embeddings=False)
    model, (source, real), starts = scrambled(spec), sources(spec, batch=8), tokens(8, 1)
    decoding = Decoding(max_tokens=12, beams=beams)
    unended = decode(Sequences(model, spec, starts, source, real), decoding, None)
    end = Counter(itertools.chain(*unended)).most_common(1)[0][0]
    together = decode(Sequences(model, spec, starts, source, real), decoding, end)
    alone = [
        decode(Sequences(model, spec, start[None], row[mask][None]), decoding, end)[0]
        for start, row, mask in zip(starts, source, real, strict=True)
    ]
    assert together == alone
    assert len(set(map(len, together))) > 1


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("preset", ["llama", "t5-small"])
def test_decoding_matches_transformers(preset, beams, tmp_path):
    spec = small_spec(preset=preset)
    model, source = scrambled(spec), sources(spec, batch=6)
    prompts = torch.zeros(6, 1, dtype=torch.long) if source else tokens(6, 4)
    decoding = Decoding(max_tokens=12, beams=beams)
    end = decode(Sequences(model, spec, prompts, *source), decoding, None)[0][-1]
    ids = {"eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": 0}
    save_for_transformers(spec, model, ids, tmp_path)
    kind = transformers.AutoModelForSeq2SeqLM if source else transformers.AutoModelForCausalLM
    inputs, mask = source or (prompts, torch.ones_like(prompts))
    theirs = kind.from_pretrained(tmp_path).generate(
        inputs, attention_mask=mask, max_new_tokens=12, num_beams=beams
    )
    rows = theirs[:, prompts.shape[1] :].tolist()
    expected = [list(itertools.takewhile(end.__ne__, row)) for row in rows]
    assert decode(Sequences(model, spec, prompts, *source), decoding, end) == expected


@pytest.mark.parametrize("first", range(4))
def test_a_wide_enough_search_finds_the_likeliest_sequence(first):
    spec = resolve_model(ModelSettings(**SHAPE, tied_embeddings=False), 4, None)
    model = scrambled(spec)
    everything = torch.tensor([(first, *rest) for rest in itertools.product(range(4), repeat=4)])
    chances = model(everything[:, :-1]).log_softmax(-1).gather(2, everything[:, 1:, None])
    best = everything[chances.sum((1, 2)).argmax(), 1:].tolist()
    sequences = Sequences(model, spec, torch.tensor([[first]]))
    assert decode(sequences, Decoding(max_tokens=4, beams=64), None) == [best]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 1}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 1, "top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 1, "top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"temperature": 1, "top_p": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
    ],
)
def test_samples_follow_the_shaped_distribution(settings, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(20_000, -1)
    drawn = Counter(choose(logits, Decoding(**settings), torch.Generator().manual_seed(0)).tolist())
    assert [drawn[token] / 20_000 for token in range(4)] == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize(
    "settings", [{"beams": 2, "temperature": 1}, {"top_k": 5}, {"temperature": float("nan")}]
)
def test_settings_that_make_no_sense_are_refused(settings):
    with pytest.raises(UserError, match="--temperature"):
        Decoding(**settings)
