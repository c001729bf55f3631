"""What a run makes of a text: whatever its objective trained it to."""

from dataclasses import replace

import torch

from scaling.data.tokens.codec import MASK
from scaling.infer.decoding import Decoding, Sequences, choose, decode
from scaling.infer.trained import Trained
from scaling_base.errors import UserError


def generate_text(run: Trained, prompt: str, decoding: Decoding) -> str:
    """The prompt continued, translated, or with each <mask> filled."""
    codec, objective = run.codec, run.data.objective
    if objective in ("masked-lm", "span-corruption") and MASK not in prompt:
        raise UserError(f"{run.name} learnt to fill gaps; mark one in the text with {MASK}")
    if objective == "masked-lm":
        return codec.decode(_fill_tokens(run, prompt, decoding))
    if objective == "next-token":
        ids = codec.encode_prompt(prompt) or run.check_length([], "the prompt")
        sequences = Sequences(run.model, run.spec, run.tensor([ids]))
        return codec.decode(ids + decode(sequences, decoding, codec.end)[0])

    source = run.check_length(codec.encode_source(prompt), "the prompt")
    answer = answer_source(run, source, decoding)
    if objective == "span-corruption":
        return codec.decode(_fill_spans(source, answer, run.data.text_vocab_size))
    return codec.decode(answer if objective == "translation" else source + answer)


def within_training(run: Trained, decoding: Decoding) -> Decoding:
    """An encoder-decoder writes no more than it could in training."""
    translates = run.data.objective == "translation"
    longest = run.spec.context if translates else int(run.data.input_length)
    return replace(decoding, max_tokens=min(decoding.max_tokens or longest, longest))


def answer_source(run: Trained, source: list[int], decoding: Decoding) -> list[int]:
    end = run.codec.end
    if run.data.objective == "span-corruption":
        # The target closes with the sentinel after the source's last.
        end = max(*source, run.data.text_vocab_size) + 1
    return decode(run.from_sources([source]), within_training(run, decoding), end)[0]


@torch.inference_mode()
def _fill_tokens(run: Trained, prompt: str, decoding: Decoding) -> list[int]:
    if decoding.beams > 1:
        raise UserError(f"{run.name} fills all its gaps at once; leave out --beams")
    ids = run.tensor([run.check_length(run.codec.encode_prompt(prompt), "the prompt")])
    text = run.data.text_vocab_size
    generator = torch.Generator(ids.device).manual_seed(decoding.seed)
    chosen = choose(run.model(ids)[0, :, :text], decoding, generator)
    return torch.where(ids[0] < text, ids[0], chosen).tolist()


def _fill_spans(source: list[int], answer: list[int], text_vocab_size: int) -> list[int]:
    """Put each span in place of its sentinel. One that the model skipped stays a gap."""
    spans: dict[int, list[int]] = {}
    span: list[int] = []
    for token in answer:
        if token < text_vocab_size:
            span.append(token)
        else:
            span = []
            spans.setdefault(token, span)
    return [filled for token in source for filled in spans.get(token, [token])]
