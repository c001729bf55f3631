import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.spec.cost.hardware import match_gpu
from scaling.spec.recipe import resolve_training
from scaling.spec.schedule import learning_rate
from scaling.spec.training import TrainSettings


def rates(schedule, tokens=10_000):
    settings = TrainSettings(schedule=schedule, lr=1, batch_tokens=100, warmup_tokens=1000)
    train = resolve_training(settings, 1e4, tokens, 10, "fp32")
    return [learning_rate(train, step) for step in range(train.steps)]


def test_warmup_stable_decay():
    found = rates("wsd")
    assert found[:10] == pytest.approx([step / 10 for step in range(1, 11)])
    assert set(found[10:80]) == {1}
    assert found[80:] == pytest.approx([step / 21 for step in range(20, 0, -1)])


def test_cosine_falls_to_a_tenth():
    expected = [0.1 + 0.45 * (1 + math.cos(math.pi * step / 90)) for step in range(1, 91)]
    assert rates("cosine")[10:] == pytest.approx(expected)


def test_inverse_square_root_is_vaswanis_formula():
    expected = [10**0.5 * min(step**-0.5, step * 10**-1.5) for step in range(1, 101)]
    assert rates("inverse-sqrt") == pytest.approx(expected)


@given(st.floats(4, 11), st.floats(2.5, 100), st.sampled_from([64, 1024]))
def test_a_longer_run_repeats_a_shorter_one_up_to_its_branch(size, ratio, context):
    short, long = (
        resolve_training(TrainSettings(), 10**size, 10**size * ratio * factor, context, "bf16")
        for factor in (1, 7)
    )
    assert short.warmup_steps <= short.branch_step
    assert (
        short.model_copy(update={"steps": long.steps, "cooldown_steps": long.cooldown_steps})
        == long
    )
    for step in (0, short.warmup_steps - 1, short.branch_step - 1):
        assert learning_rate(short, step) == learning_rate(long, step)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("A100-SXM4-40GB", "a100-40gb"),
    ],
)
def test_gpus_by_their_drivers_names(text, name):
    assert match_gpu(text).name == name
    assert match_gpu("NVIDIA RTX A1000") is None
