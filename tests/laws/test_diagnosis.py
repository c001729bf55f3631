import numpy as np
import pandas as pd
import pytest

from scaling.spec.recipe import default_batch_tokens, default_lr
from scaling_base.errors import UserError
from scaling_laws import fit, fit_groups
from scaling_laws.tables.selection import reasons_to_leave_out
from tests.laws.synthetic import HOFFMANN, SIZES, grid, runs_at


def quick(runs, **options):
    return fit(runs, draws=0, **options)


def warning(result, words):
    (found,) = [text for text in result.warnings if words in text]
    return found


def reasons(result):
    return dict(zip(result.left_out.run, result.left_out.reason, strict=True))


def test_clean_runs_raise_no_warning():
    assert fit(grid(noise=0.003), draws=50).warnings == ()


def test_every_row_left_out_has_its_reason():
    runs = grid().assign(state="Finished", held_out=False).astype({"loss": object})
    runs.loc[1, "state"], runs.loc[2, "state"] = "crashed", "diverged"
    runs.loc[3, "loss"], runs.loc[4, "loss"], runs.loc[12, "loss"] = "OOM", np.inf, 7.5
    runs.loc[6, "tokens"], runs.loc[24, "held_out"] = 0, True
    result = quick(runs)
    assert reasons(result) == {
        "r1": "not finished: crashed",
        "r2": "diverged",
        "r3": "no loss: it is blank, NaN or text",
        "r4": "diverged",
        "r6": "tokens is not a positive number",
        "r12": "diverged",
        "r24": "held out, to test the fit",
    }
    assert "r2; r4; r12" in warning(result, "diverged")
    assert result.laws["chinchilla"].constants == pytest.approx(HOFFMANN, rel=1e-5)


def test_a_copied_row_or_one_in_another_unit_does_not_bend_the_fit():
    runs = grid()
    runs.loc[7, "params"] = 50
    assert reasons(quick(pd.concat([runs, runs[3:4]]))) == {
        "r7": "params is so small that it must be in another unit",
        "r3": "a copy of an earlier row",
    }


@pytest.mark.parametrize("row", [0, 4, 20, 24])
def test_a_diverged_run_is_caught_in_any_corner(row):
    runs = grid(noise=0.003)
    runs.loc[row, "loss"] = 10.8
    assert reasons(quick(runs)) == {f"r{row}": "diverged"}


@pytest.mark.parametrize("exponent", [0.5, 0.7, 0.9])
@pytest.mark.parametrize("floor", [0, 0.05, 1])
@pytest.mark.parametrize("spacing", [3, 10])
def test_no_run_of_a_steep_law_is_taken_for_diverged(exponent, floor, spacing):
    scale = 1e5 * spacing ** np.arange(5.0)
    law = {"E": floor, "A": 9 * 1e5**exponent, "B": 1e5**exponent}
    law |= {"alpha": exponent, "beta": exponent}
    ladder = runs_at([(size, ratio * size) for size in scale for ratio in (5, 20)], 0.01, law=law)
    for runs in (ladder, grid(0.01, law=law, sizes=scale, budgets=scale)):
        assert set(reasons_to_leave_out(runs.assign(flops=1.0), "loss", ())) == {""}


def test_a_poor_mixture_is_not_taken_for_diverged():
    runs = grid().assign(flops=1.0, weight_code=0.5, weight_web=0.5)
    runs.loc[7, ["loss", "weight_code", "weight_web"]] = 7, 0, 1
    assert set(reasons_to_leave_out(runs, "loss", ())) == {""}


@pytest.mark.parametrize("factor", [1.1, 0.5])
def test_an_outlier_is_named_and_condemns_no_other_run(factor):
    runs = grid(noise=0.003)
    runs.loc[7, "loss"] *= factor
    result = quick(runs)
    assert result.left_out.empty
    assert "r7 (50M params, 7B tokens)" in warning(result, "Outliers")
    assert len(quick(runs, where=["run!=r7"]).runs) == 24


def test_epochs_outliers_are_named_with_their_effect(shared_data):
    found = warning(quick(shared_data / "as-published/epoch.csv"), "Outliers")
    assert "row 2 " in found
    assert "beta 0.453 would be" in found


@pytest.mark.parametrize("marked", ["final", "step"])
def test_checkpoints_become_curves(marked):
    runs = grid()
    early = runs.assign(tokens=runs.tokens / 2, loss=runs.loss * 1.2)
    table = pd.concat([early.assign(final=False, step=50), runs.assign(final=True, step=100)])
    result = quick(table.drop(columns={"final": "step", "step": "final"}[marked]))
    assert set(result.left_out.reason) == {"a mid-run checkpoint"}
    assert len(result.curves) == 50
    assert result.laws["chinchilla"].constants == pytest.approx(HOFFMANN, rel=1e-5)


def test_checkpoints_alone_are_fitted_with_a_warning():
    runs = grid()
    assert warning(quick(runs.assign(final=False)), "Every row is a mid-run checkpoint")
    assert warning(quick(runs.assign(run=runs.params.astype(str))), "look like mid-run")


def tuning_sweep(rates):
    """The best rate is 2 N^-0.35; one lucky seed of a worse rate beats it."""
    runs = grid()
    return pd.concat(
        runs.assign(
            lr=factor * 2 * runs.params**-0.35,
            seed=seed,
            tokens=runs.tokens + 1e6 * factor,
            loss=runs.loss
            * (1 + 0.01 * np.log(factor) ** 2 + luck * (0.01 if factor > 1 else 0.001)),
        )
        for factor in rates
        for seed, luck in enumerate((-1, 1))
    )


def test_learning_rates_count_at_their_best_and_seeds_as_noise():
    result = quick(tuning_sweep([0.5, 1, 2]))
    assert len(result.runs) == 50
    assert set(result.left_out.reason) == {"another learning rate or batch did better"}
    assert result.laws["lr"].constants == pytest.approx({"c": 2, "a": -0.35, "b": 0}, abs=1e-6)
    assert not any("edge" in text for text in result.warnings)


def test_a_best_rate_at_the_edge_is_pointed_out():
    assert "and 19 more" in warning(quick(tuning_sweep([0.25, 0.5, 1])), "best learning rate")


@pytest.mark.parametrize(
    ("setting", "rule", "words"),
    [
        ("lr", lambda r: np.where(r.params < 1e8, 3e-3, 1e-3), "0.003 at 50M params to 0.001 at"),
        ("lr", lambda r: np.where(r.params < 1e9, 1e-3, 2e-3), "0.001 at 350M params to 0.002"),
        ("lr", lambda r: np.where(r.params < 2e8, r.params.map(default_lr), 1e-2), "0.01 at 350M"),
        ("lr", lambda r: np.where(r.tokens < 1e10, 3e-3, 1e-3), "0.003 at 7B tokens to 0.001"),
        ("batch_tokens", lambda r: np.where(r.params < 1e8, 65e3, 1e6), "65K at 50M params to 1M"),
    ],
)
def test_a_setting_that_jumps_between_scales_is_named(setting, rule, words):
    assert words in warning(quick(grid().assign(**{setting: rule})), f"--group-column {setting}")


@pytest.mark.parametrize("sizes", [SIZES, (1e7, 1e8, 1e10), (1e4, 1e6, 1e8, 2e8, 7e10)])
@pytest.mark.parametrize(
    "rule",
    [
        lambda r: r.params.map(default_lr),
        lambda r: 1.79 * r.params**-0.713 * r.tokens**0.307,
        lambda r: (3.7 * r.params**-0.36).map("{:.0e}".format),
        3e-4,
    ],
)
def test_a_rate_that_follows_a_rule_of_scale_is_no_fault(sizes, rule):
    runs = grid(sizes=sizes).assign(
        lr=rule, batch_tokens=lambda r: r.params.map(default_batch_tokens)
    )
    assert not any("jumps" in text for text in quick(runs).warnings)


def test_steplaws_tuning_laws_are_near_the_papers(shared_data):
    result = quick(shared_data / "tables/steplaw.csv")
    assert len(result.runs) == 17
    rate = result.laws["lr"].predict(params=4e8, tokens=2e10)
    batch = result.laws["batch"].predict(params=4e8, tokens=2e10)
    assert rate == pytest.approx(1.79 * 4e8**-0.713 * 2e10**0.307, rel=0.25)
    assert batch == pytest.approx(0.58 * 2e10**0.571, rel=0.25)


def two_corpora(column):
    web = grid(noise=0.002).assign(**{column: "web"})
    code = grid(noise=0.002, law=HOFFMANN | {"E": 1.4}).assign(**{column: "code"})
    return pd.concat([web, code])


@pytest.mark.parametrize("column", ["group", "Dataset", "recipe", "config.tokenizer", "measure"])
def test_corpora_are_fitted_apart(column):
    fits = fit_groups(two_corpora(column), draws=0)
    assert [one.laws["chinchilla"].constants["E"] for one in fits.values()] == pytest.approx(
        [1.69, 1.4], abs=0.1
    )
    with pytest.raises(UserError, match=r"2 groups(.|\n)*--where"):
        quick(two_corpora(column))
    for label in fits:
        assert len(quick(two_corpora(column), where={"group": label}).runs) == 25


def test_a_label_of_sizes_is_no_recipe_but_a_label_of_families_is():
    runs = grid()
    result = quick(runs.assign(Group=runs.params.map("gpt-{:.0e}".format)))
    assert len(result.runs) == 25
    assert warning(result, "column Group has a single size")
    assert len(fit_groups(two_corpora("model").drop(columns="run"), draws=0)) == 2


def test_amounts_in_an_unstated_unit_are_not_recommended_from():
    runs = grid()
    with pytest.raises(UserError, match=r"at most 50 tokens.*tokens \(M\)"):
        quick(runs.assign(tokens=runs.tokens / 1e9)).allocate(1e21)


def test_pooling_is_on_request_and_never_across_measures():
    assert len(quick(two_corpora("group"), group_column="none").runs) == 50
    assert len(fit_groups(two_corpora("measure"), group_column="none", draws=0)) == 2


def test_bits_per_byte_are_comparable_across_tokenizers():
    runs = two_corpora("measure").assign(byte_measure="same")
    assert (
        len(quick(runs.assign(bits_per_byte=runs.loss / 3), loss_column="bits_per_byte").runs) == 50
    )


def test_a_column_of_unknown_name_that_splits_the_runs_is_found():
    assert '--group-column "flavour"' in warning(quick(two_corpora("flavour")), "pooled")
    assert list(fit_groups(two_corpora("flavour"), group_column="flavour", draws=0)) == [
        "web",
        "code",
    ]
    assert warning(quick(two_corpora("flavour").drop(columns="flavour")), "much for seeds")


def test_an_optimum_beyond_the_grid_is_pointed_out():
    runs = grid(budgets=(1e7, 2e7, 4e7, 8e7), law=HOFFMANN | {"B": 4000})
    assert "smaller models on more tokens" in warning(quick(runs), "beyond the grid's edge")


def test_the_count_of_parameters_is_chosen_and_its_effect_told():
    runs = grid()
    runs["params_nonembedding"] = runs.params - 5e4 * runs.params ** (1 / 3)
    assert "--count nonembedding" in warning(quick(runs), "count of parameters")
    other = quick(runs, count="nonembedding")
    assert other.params_count == "params_nonembedding"
    np.testing.assert_array_equal(other.runs.params, runs.params_nonembedding)
