import pytest

from scaling.data.describe import describe_data
from scaling.sweep.plan import plan_sweep
from scaling.sweep.store.variant import group_labels
from scaling_base.errors import UserError


@pytest.fixture
def plan(sweep_file):
    return lambda **keys: plan_sweep(sweep_file(**keys), describe_data, "fp32")


def names(plan):
    return [run.name for run in plan.runs]


def test_budgets_share_a_trunk_and_pay_only_for_their_cooldowns(plan):
    planned = plan(grid={"params": ["10K", "20K"], "tokens": [25_600, 51_200, 102_400]})
    assert [trunk.steps for trunk in planned.trunks] == [320 + 20 + 40 + 80] * 2
    assert planned.flops_unbranched / planned.flops == pytest.approx(700 / 460)


@pytest.mark.parametrize(
    "train", [{"schedule": "cosine"}, {"lr": {"coefficient": 1e-3, "tokens_exponent": 0.1}}]
)
def test_what_depends_on_the_budget_trains_alone(plan, train):
    assert len(plan(train=train, grid={"params": "10K", "tokens": ["50K", "90K"]}).trunks) == 2


def test_identity_follows_what_decides_the_loss(plan):
    base = names(plan())
    assert names(plan(name="other", resources={"micro_batch": 1}, max_gpu_hours=5)) == base
    assert names(plan(model={"context": 32, "positions": "rotary", "dropout": 0})) == base
    train = {"batch_tokens": 256, "warmup_tokens": 2560}
    for change in ({"seed": 1}, {"lr": 1e-4}, {"precision": "bf16"}, {"label_smoothing": 0.1}):
        assert not set(names(plan(train=train | change))) & set(base)


def test_any_setting_is_an_axis_and_recipes_become_groups(plan):
    axes = {"positions": ["rotary", "learned"], "train.lr": [0.01, 0.02], "seeds": [0, 1]}
    runs = plan(grid={"params": ["10K", "20K"], "tokens": "20K", **axes}).runs
    assert len(runs) == 16
    assert set(group_labels(runs)) == {
        "positions=rotary",
        "positions=learned",
    }


def test_a_group_is_named_by_no_more_settings_than_it_takes(plan):
    runs = plan(grid={"params": "20K", "tokens": "20K", "family": ["decoder", "lstm"]}).runs
    assert group_labels(runs) == ["family=decoder", "family=lstm"]


def test_budgets_by_ratio_by_flops_and_by_list(plan):
    (ratio,) = plan(grid={"params": "10K", "tokens_per_param": 20}).runs
    assert ratio.row.tokens / ratio.row.params == pytest.approx(20, rel=0.01)
    for run in plan(grid={"params": ["10K", "20K"], "flops": "1e10"}).runs:
        assert run.row.flops == pytest.approx(1e10, rel=0.01)
    listed = plan(runs=[{"width": 16, "depth": 3}, {"params": "10K"}], grid={"tokens": "20K"}).runs
    assert (listed[0].row.width, listed[0].row.depth, len(listed)) == (16, 3, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gird": {}}, "gird: unknown key; did you mean grid"),
        ({"model": {"contxt": 32}}, r"model\.contxt: unknown key; did you mean context"),
        (
            {"grid": {"params": "10K", "tokns": "1M"}},
            r"grid\.tokns: unknown key; did you mean tokens",
        ),
        ({"train": {"optimizer": "adam"}}, r"train\.optimizer: .* did you mean adamw"),
        ({"data": "nowhere"}, "data: .*nowhere does not exist.*scaling data"),
        ({"data": None}, "data: is missing"),
        (
            {"grid": {"params": "10K", "tokens": "40B"}},
            r"grid\.tokens: 40B needs .* passes .*max_epochs",
        ),
        ({"grid": {"params": "10K", "tokens": 2560}}, r"grid\.tokens: .*warm-up.*or more"),
        ({"grid": {"params": "ten", "tokens": "20K"}}, r"grid\.params: 'ten' is not a number"),
        ({"grid": {"params": "10K"}}, "needs exactly one of tokens"),
        ({"grid": {"params": [], "tokens": "20K"}}, r"grid\.params"),
        ({"grid": {"seed": list(range(300)), "lr": list(range(1, 300))}}, "over the limit"),
    ],
)
def test_mistakes_name_the_field_and_the_fix(plan, keys, message):
    with pytest.raises(UserError, match=rf"sweep\.yaml: .*{message}"):
        plan(**keys)


def test_a_refusal_comes_before_anything_is_written(cli, sweep_file, tmp_path):
    sweep = sweep_file(grid={"params": "10K", "tokens": ["20K", "40B"]})
    assert "grid.tokens" in cli("submit", sweep, "--out", tmp_path / "out", ok=False).stderr
    assert not (tmp_path / "out").exists()
