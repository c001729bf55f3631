"""A step at full size, without values: its memory, its graphs, and its waits for the device."""

from datetime import timedelta

import pytest

from scaling.launch.planning.estimate import plan
from scaling.spec.cost.memory import peak_bytes
from tests.conftest import thorough
from tests.null_gpu.measure import alone_among, in_new_process, measure

GPT2, LLAMA3 = 50_257, 128_256


@pytest.fixture
def planned(sweep_file, profile_file, corpus):
    """A run's spec, and its placement on H100s. Its text uses few of the vocabulary's ids."""

    def place(params, vocabulary=GPT2, model=(), train=(), **resources):
        data = {"path": str(corpus / "train.bin"), "dtype": "uint16", "vocab_size": vocabulary}
        sweep = sweep_file(
            data=data | {"max_epochs": "1e9"},
            model={"context": 1024} | dict(model),
            train=dict(train),
            grid={"tokens_per_param": 20} | ({"params": params} if params else {}),
            resources=resources,
        )
        profile = profile_file(gpus_per_node=8, gpu="h100", time_limit="24h")
        (placed,) = plan(sweep, profile).trunks
        return placed.trunk.runs[0].spec, placed.placement

    return place


def assert_as_planned(spec, placement):
    """The null GPU has an H100's memory, so a placement that does not fit raises."""
    measured = measure(spec, placement)
    assert peak_bytes(spec, placement) == pytest.approx(measured.peak_bytes, rel=0.15)
    assert measured.later_graphs == measured.graph_breaks == 0
    assert measured.waits == 0 or placement.zero_stage == 3
    return measured


@pytest.mark.parametrize(
    ("params", "settings"),
    [
        ("5M", {}),
        ("30M", {"vocabulary": LLAMA3}),
        ("124M", {"model": {"preset": "gpt2-small"}}),
        ("200M", {"model": {"preset": "bert-base"}}),
        ("200M", {"model": {"preset": "t5-small"}}),
        ("200M", {"model": {"attention": "sliding-window", "kv_heads": 2, "context": 16_384}}),
        ("400M", {"train": {"precision": "fp32"}}),
        ("1B", {"train": {"optimizer": "muon"}}),
        ("1.3B", {"model": {"context": 32_768}, "gpus": 8}),
        ("3B", {"gpus": 8, "zero_stage": 1}),
        thorough("7B", {"vocabulary": LLAMA3, "model": {"preset": "llama", "context": 4096}}),
        ("13B", {"gpus": 8}),
    ],
    ids=str,
)
def test_what_plan_places_uncompiled_fits_as_it_says(planned, params, settings):
    assert_as_planned(*planned(params, compile=False, **settings))


@pytest.mark.thorough
@pytest.mark.parametrize(("params", "settings"), [("5M", {}), ("13B", {"gpus": 64})], ids=str)
def test_what_plan_places_compiled_fits_as_it_says(planned, params, settings):
    spec, placement = planned(params, **settings)
    assert assert_as_planned(spec, placement).graphs == 2 * placement.compile


def test_10b_fits_on_eight_gpus_compiled_under_zero_2(planned):
    spec, placement = planned("10B", gpus=8, zero_stage=2, activation_checkpointing=True)
    assert placement.compile
    assert assert_as_planned(spec, placement).graphs == 2  # One block's, and the loss's.


def test_the_logits_are_never_all_held(planned):
    spec, placement = planned("30M", LLAMA3, micro_batch=16)
    logits_in_bf16 = 2 * 16 * 1024 * LLAMA3
    assert assert_as_planned(spec, placement).peak_bytes < logits_in_bf16 / 2


def test_the_count_of_waits_sees_a_wait():
    assert in_new_process(waits_in_reading_a_number) == 1


def waits_in_reading_a_number():
    import torch

    from tests.null_gpu.measure import count

    return count(lambda _: torch.ones(1, device="cuda").item()).waits


def test_every_group_times_out_when_ours_does(planned):
    spec, placement = planned("5M", gpus=2, zero_stage=2, compile=False)
    assert in_new_process(timeouts, spec, placement) == {timedelta(hours=2)}


def timeouts(spec, placement):
    ranks = alone_among(2, timeout_seconds=7200)
    from torch.distributed.distributed_c10d import _world

    from scaling.train.step import Trainer

    Trainer(spec, placement, ranks, None)
    groups = [group._get_backend(ranks.device).options._timeout for group in _world.pg_map]
    return {*groups, ranks.store.patience}
