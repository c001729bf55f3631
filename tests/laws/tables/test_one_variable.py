import numpy as np
import pandas as pd
import pytest

from scaling_base.errors import UserError
from scaling_laws import Cost, TableOptions, read_table
from scaling_laws.tables.selection import CHECKPOINT, UNTUNED, reasons_to_leave_out
from scaling_laws.tables.table import read_points

CURVE = pd.DataFrame({"Examples": ["1K", "10K", "100K", "1M"], "loss": [9.0, 3.0, 1.0, 0.3]})
EXAMPLES = [1e3, 1e4, 1e5, 1e6]


def reasons(frame, x):
    table = read_table(frame, TableOptions(x=x))
    return reasons_to_leave_out(table.rows, table.loss_name, (), table.x).tolist()


def test_a_table_needs_only_its_variable_and_a_loss():
    table = read_table(CURVE, TableOptions(x="examples"))
    assert table.rows[table.x].tolist() == EXAMPLES
    assert table.rows[["params", "tokens", "flops"]].isna().all(axis=None)
    assert reasons(CURVE, "examples") == [""] * 4


@pytest.mark.parametrize(
    ("header", "x", "name", "unit"),
    [
        ("Examples (M)", "examples", "examples", 1e6),
        ("Examples (M)", "Examples (M)", "examples", 1e6),
        ("tokens_seen", "tokens_seen", "tokens", 1),
        ("tokens_seen", "tokens", "tokens", 1),
        ("data", "data", "data", 1),
    ],
)
def test_the_variable_is_an_amount_and_no_group(header, x, name, unit):
    frame = pd.DataFrame({header: EXAMPLES, "loss": CURVE.loss})
    table = read_table(frame, TableOptions(x=x))
    assert (table.x, set(table.rows.group)) == (name, {""})
    np.testing.assert_array_equal(table.rows[name], np.multiply(EXAMPLES, unit))
    points = read_points(frame.drop(columns="loss"), TableOptions(x=table.x), Cost())
    np.testing.assert_array_equal(points[name], table.rows[name])


def test_a_variable_that_is_absent_or_no_amount_is_refused():
    with pytest.raises(UserError, match="--x: there is no column 'exampels'"):
        read_table(CURVE, TableOptions(x="exampels"))
    with pytest.raises(UserError, match="row 2, column Examples: 'many'"):
        read_table(CURVE.replace("10K", "many"), TableOptions(x="examples"))
    with pytest.raises(UserError, match="row 2 has no positive Examples"):
        read_points(CURVE.replace("10K", "0"), TableOptions(x="examples"), Cost())


def test_rates_and_checkpoints_are_chosen_at_each_value():
    worse = CURVE.assign(loss=CURVE.loss * 1.1)
    tuned = pd.concat([CURVE.assign(lr=0.1), worse.assign(lr=0.2)])
    assert reasons(tuned, "examples") == [""] * 4 + [UNTUNED] * 4
    logged = pd.concat([CURVE.assign(step=9), worse.assign(step=5)]).assign(run=list("abcd") * 2)
    assert reasons(logged, "examples") == [""] * 4 + [CHECKPOINT] * 4
    assert reasons(CURVE.assign(run="a", step=range(4)), "examples") == [""] * 4
