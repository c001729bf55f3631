import pytest

from scaling_base.errors import UserError
from scaling_laws import TableOptions, fit, read_table
from scaling_laws.tables.selection import reasons_to_leave_out
from tests.laws.synthetic import grid


def left_out(frame, **options):
    table = read_table(frame, TableOptions(**options))
    reasons = reasons_to_leave_out(table.rows, table.loss_name, ())
    return reasons[reasons != ""].to_dict()


@pytest.mark.parametrize("column", ["State", "run_state", "slurm/job_state", "Run Status"])
def test_only_a_state_that_is_known_to_be_finished_is(column):
    others = ["NODE_FAIL", "CANCELLED by 1000", "in progress", "not finished", "limbo", ""]
    states = [*others, "COMPLETED", "✅ Done", "Succeeded", *["finished"] * 16]
    assert left_out(grid().assign(**{column: states})) == {
        row: f"not finished: {state.lower() or 'no state'}" for row, state in enumerate(others)
    }


@pytest.mark.parametrize(
    "columns",
    [
        {"status": ["", "OOM", *[""] * 23]},
        {"state": "finished", "job_status": ["COMPLETED", "TIMEOUT", *["COMPLETED"] * 23]},
        {"completed": [True, False, *[True] * 23]},
        {"Done?": ["✓", "", *["✓"] * 23]},
        {"crashed": ["", "yes", *["no"] * 23]},
        {"ExitCode": ["0:0", "137:0", *["0:0"] * 23]},
        {"step": [1000, 400, *[1000] * 23], "max_steps": 1000},
        {"tokens_planned": lambda runs: runs.tokens * [1, 2, *[1] * 23]},
    ],
)
def test_other_ways_to_say_that_a_run_did_not_finish(columns):
    assert list(left_out(grid().assign(**columns))) == [1]


@pytest.mark.parametrize(
    "columns",
    [
        {"state": ""},
        {"d_state": 16, "random_state": range(25), "result": "3.2"},
        {"step": range(1000, 1025), "max_steps": [1000, *[10**6] * 24]},
    ],
)
def test_columns_that_say_nothing_of_it(columns):
    assert not left_out(grid().assign(**columns))


def test_with_no_usable_row_the_refusal_gives_the_cause():
    runs = grid().assign(status="TERMINATED")
    with pytest.raises(UserError, match=r'25 runs \(not finished: terminated\).*--finished "TERM'):
        fit(runs, draws=0).allocate(1e21)
    assert not left_out(runs, finished=["terminated"])
    with pytest.raises(UserError, match=r"no run can be fitted.*tokens is not a positive number"):
        fit(grid().assign(tokens=0), draws=0).allocate(1e21)
