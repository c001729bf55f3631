"""A sweep's own table is read by its columns' exact names."""

import pytest

from scaling.sweep.store.tables import rows_to_table
from scaling_laws import TableOptions, fit, read_table
from tests.laws.synthetic import grid


def sweep_table(**columns):
    runs = grid().assign(state="done", group="", measure="text", byte_measure="bytes")
    runs = runs.assign(flops=6 * runs.params * runs.tokens, params_total=2 * runs.params)
    return rows_to_table(runs.assign(**columns).to_dict("records"))


@pytest.mark.parametrize("exported", [False, True])
def test_no_setting_or_other_score_is_taken_for_a_role(tmp_path, exported):
    settings = [
        "steps",
        "step",
        "size",
        "n",
        "status",
        "final",
        "diverged",
        "data",
        "learning_rate",
    ]
    source = sweep_table(loss_wiki_test=9.0, **dict.fromkeys(settings, range(25)))
    if exported:
        source.to_csv(source := tmp_path / "runs.csv", index=False)
    result = fit(source, draws=0)
    assert result.runs.loss.tolist() == pytest.approx(grid().loss.tolist())
    assert result.runs.params.tolist() == grid().params.tolist()
    assert not {"lr", "step", "final", "diverged"} & set(result.runs.select_dtypes("number"))
    assert not any("--loss-column" in warning for warning in result.warnings)


def test_the_users_choices_still_apply():
    options = TableOptions(
        loss_column="loss_wiki_test", where=["final=1"], count="total", group_column="size"
    )
    source = sweep_table(loss_wiki_test=9.0, final=[1] * 2 + [0] * 23, size=list("abcde") * 5)
    rows = read_table(source, options).rows
    assert rows[["params", "loss", "group"]].to_numpy().tolist() == [[4e7, 9, "a"], [4e7, 9, "b"]]


def test_the_variable_of_a_law_does_not_split_a_sweep():
    context, norm = [32, 64, 128, 256, 512] * 5, ["rms"] * 10 + ["layer"] * 15
    labels = [f"context={one},norm={two}" for one, two in zip(context, norm, strict=True)]
    source = sweep_table(context=context, group=labels, measure=[f"m{one}" for one in context])
    rows = read_table(source, TableOptions(x="context")).rows
    assert rows.group.tolist() == [f"norm={name}" for name in norm]
