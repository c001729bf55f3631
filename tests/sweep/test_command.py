import pytest

from scaling.launch.planning.estimate import plan
from scaling_base.errors import UserError

ONE_RUN = {"params": "10K", "tokens": "200K"}
BRANCHING = "train {steps} {lr} {branch_step} {branch_from} {branch_to} {result}"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {parms} {result}", "did you mean params"),
        ("train {params}", "has no {result}"),
        ("train {steps} {branch_from} {branch_to} {result}", "has no {branch_step}"),
    ],
)
def test_a_wrong_template_is_refused(sweep_file, command, message):
    with pytest.raises(UserError, match=message):
        plan(sweep_file(command=command))


@pytest.mark.parametrize(
    ("axis", "values", "others", "placeholder"),
    [
        ("lr", [0.1, 0.2], "{params} {tokens}", "{lr}"),
        ("seed", [0, 1], "{params} {tokens}", "{seed}"),
        ("batch_tokens", [256, 480], "{tokens} {steps} {warmup_steps}", "{batch_tokens}"),
        ("warmup_tokens", [512, 1024], "{steps}", "{warmup_steps}"),
        ("depth", [1, 2], "{params} {tokens}", "{depth}"),
        ("params", ["10K", "40K"], "{tokens}", "{width}"),
        ("tokens", ["20K", "40K"], "{params}", "{steps}"),
        ("shuffle", ["on", "off"], "{params}", "{shuffle}"),
    ],
)
def test_an_axis_must_reach_the_command(sweep_file, axis, values, others, placeholder):
    grid = ONE_RUN | {axis: values}
    with pytest.raises(UserError, match=f"grid.{axis}: .*pass"):
        plan(sweep_file(command=f"train {others} {{result}}", grid=grid))
    passed = sweep_file(command=f"train {others} {placeholder} {{result}}", grid=grid)
    assert len(plan(passed).runs) == 2


def test_an_axis_of_ones_own_may_stand_for_the_size(sweep_file):
    runs = [ONE_RUN | {"size_name": "small"}, ONE_RUN | {"params": "40K", "size_name": "large"}]
    assert len(plan(sweep_file(command="train {size_name} {result}", grid={}, runs=runs)).runs) == 2


@pytest.mark.parametrize(
    ("command", "train", "trunks"),
    [
        (BRANCHING, {}, 1),
        ("train {steps} {branch_step} {result}", {}, 2),
        (BRANCHING, {"schedule": "cosine"}, 2),
        (BRANCHING, {"lr": {"coefficient": 1, "tokens_exponent": -0.3}}, 2),
        (BRANCHING, {"batch_tokens": {"coefficient": 1, "tokens_exponent": 0.5}}, 2),
    ],
)
def test_budgets_share_a_trunk_only_if_their_first_steps_agree(sweep_file, command, train, trunks):
    sweep = sweep_file(command=command, train=train, grid=ONE_RUN | {"tokens": ["100K", "400K"]})
    assert len(plan(sweep).trunks) == trunks
