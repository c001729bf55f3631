import json

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from scaling_base.errors import UserError
from scaling_laws import TableOptions, read_table

RUNS = pd.DataFrame(
    {
        "run": ["a", "b", "c"],
        "params": [124e6, 1.3e6, 125e3],
        "tokens": [2.5e9, 20e6, 1e6],
        "loss": [2.345, 3.5, 4.125],
    }
)
PLAIN = "run,params,tokens,loss\na,124M,2.5B,2.345\nb,1300000,2e7,3.5\nc,125K,1_000_000,4.125\n"


def read(tmp_path, text, name="runs.csv", **options):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(tmp_path / name, TableOptions(**options))


def assert_is_clean(table, columns=("run", "params", "tokens", "loss")):
    for column in columns:
        assert table.rows[column].tolist() == pytest.approx(RUNS[column].tolist()), column


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",,\n,,,,,\n\n"),
        "Sweep of March, 2026: loss, by size\n\n" + PLAIN,
        PLAIN + "Total,125.425M,2.521B,9.97\n",
        PLAIN.replace("loss\n", "loss,notes\n").replace("2.345", "2.345," + "x" * 200_000),
        "|" + PLAIN.replace("\n", "\n---,:-:,--:,---\n", 1).replace(",", "|").replace("\n", "|\n|"),
        "run,params,tokens,loss\n,(M),B,nats\na,124,2.5,2.345\nb,1.3,0.02,3.5\nc,0.125,0.001,4.125\n",
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace("\nb", "\nrun,params,tokens,loss\nb"),
        PLAIN.replace("1300000", '"1,300,000"').replace("125K", '"125,000"'),
        PLAIN.replace("run,params,tokens,loss", "Name,Model Size,TRAINING_TOKENS,Val Loss"),
        PLAIN.replace("run,params,tokens,loss", "run,numParams,tokensSeen,evalLoss"),
        "run;N;D;L\na;124.000.000;2,5B;2,345\nb;1.300.000;2,0E+07;3,5\nc;125.000;1 000 000;4,125",
        "run,Params (M),tokens_B,loss\na,124,2.5,2.345\nb,1.3,0.02,3.5\nc,0.125,0.001,4.125\n",
        "run,params,flops,loss\na,124M,1.86e18,2.345\nb,1.3M,1.56e14,3.5\nc,125K,7.5e11,4.125\n",
        "run,tokens,TFLOPs,loss\na,2.5B,1.86e6,2.345\nb,20M,156,3.5\nc,1M,0.75,4.125\n",
        '"Name","parameter_count","throughput/total_tokens","tokens/s","eval/loss"\n'
        '"a","124000000","2500000000","9","2.345"\n"b","1300000","20000000","9","3.5"\n'
        '"c","125000","1000000","9","4.125"\n',
    ],
    ids=lambda text: text[:40],
)
def test_text_as_people_save_it(tmp_path, text):
    assert_is_clean(read(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("runs.xlsx", lambda path: RUNS.to_excel(path, index=False, startrow=2, startcol=1)),
        ("runs.parquet", lambda path: RUNS.set_index("run").to_parquet(path)),
        ("runs.jsonl", lambda path: RUNS.to_json(path, orient="records", lines=True)),
        ("runs.json", lambda path: RUNS.to_json(path, orient="records")),
        ("runs.json", lambda path: RUNS.to_json(path, orient="columns")),
        ("runs.json", lambda path: RUNS.to_json(path, orient="split")),
        ("runs.json", lambda path: RUNS.set_index("run").to_json(path, orient="index")),
        ("runs.JSON", lambda path: path.write_text(json.dumps({"runs": RUNS.to_dict("records")}))),
        ("runs.csv", lambda path: RUNS.to_csv(path)),
    ],
)
def test_every_format(tmp_path, name, write):
    write(tmp_path / name)
    assert_is_clean(read_table(tmp_path / name))


def test_a_dataframe_is_read_and_left_alone():
    frame = RUNS.rename(columns=str.upper).set_axis([7, 7, 7])
    before = frame.copy()
    assert_is_clean(read_table(frame))
    pd.testing.assert_frame_equal(frame, before)


def test_the_sheet_of_runs_is_found_or_asked_for(tmp_path):
    path = tmp_path / "book.xlsx"
    for sheets in (["Runs"], ["Runs", "Old"]):
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="Notes")
            for sheet in sheets:
                RUNS.to_excel(book, sheet_name=sheet)
        assert_is_clean(read_table(path, TableOptions(sheet="runs" if sheets[1:] else None)))
    with pytest.raises(UserError, match="--sheet, from Runs, Old"):
        read_table(path)


def test_notes_and_errors_in_a_sheet_are_no_values(tmp_path):
    book = Workbook()
    for row in [[*RUNS, "flops"], *RUNS.assign(flops="#DIV/0!").to_numpy().tolist()]:
        book.active.append(row)
    book.active["H3"] = "rerun this one"
    book.save(tmp_path / "runs.xlsx")
    assert_is_clean(read_table(tmp_path / "runs.xlsx"))


def test_a_label_typed_two_ways_is_one_group():
    assert read_table(RUNS.assign(dataset=["Web", "web ", "code"])).rows.group.nunique() == 2


def test_a_perplexity_becomes_a_loss():
    assert_is_clean(read_table(RUNS.assign(val_ppl=np.exp(RUNS.loss)).drop(columns="loss")))


def test_a_wandb_chart_gives_each_runs_last_point_as_final(tmp_path):
    header = ['"tokens"'] + [
        f'"{run} - {metric}{twin}"'
        for run in ("gpt-124M", "gpt-1.3B")
        for metric in ("_step", "eval/loss")
        for twin in ("", "__MIN", "__MAX")
    ]
    lines = [
        "1e9,1,1,1,4,4,4,1,1,1,3.5,3.5,3.5",
        "2e9,2,2,2,3.7,3.7,3.7,,,,,,",
        "3e9,,,,,,,3,3,3,3,3,3",
    ]
    text = "\n".join([",".join(header), *lines])
    rows = read(tmp_path, text).rows
    assert rows[rows.final][["params", "tokens", "loss"]].to_numpy().tolist() == [
        [124e6, 2e9, 3.7],
        [1.3e9, 3e9, 3.0],
    ]
    with pytest.raises(UserError, match="against Step"):
        read(tmp_path, text.replace('"tokens"', '"Step"'))
    with pytest.raises(UserError, match="'gpt-small' does not give one"):
        read(tmp_path, text.replace("124M", "small"))


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        (["RUN=B"], "b"),
        (["run=a", "run=c"], "ac"),
        (["params=1.3M"], "b"),
        (["run!=a", "loss<4"], "b"),
        (["flops>=1e14"], "ab"),
        ({"tokens": 1e6}, "c"),
    ],
)
def test_where(tmp_path, where, kept):
    assert "".join(read(tmp_path, PLAIN, where=where).rows.run) == kept


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("runs.csv", "", {}, "is empty"),
        ("runs.csv", "params,tokens,loss\n", {}, "no rows"),
        ("runs.csv", PLAIN.encode("utf-16"), {}, "not UTF-8"),
        ("runs.csv", PLAIN.replace("125K", "small"), {}, "row 4, column params: 'small'"),
        ("runs.csv", PLAIN.replace("1300000", "1,300,000"), {}, "row 3 has 6 cells"),
        ("runs.csv", PLAIN.replace("b,", '"b,'), {}, "row 3 opens a quote"),
        ("runs.csv", PLAIN.replace("tokens", "steps"), {}, "--tokens-column"),
        ("runs.csv", PLAIN.replace("loss", "score"), {}, "--loss-column, from run, params"),
        ("runs.csv", PLAIN.replace("params", "params (M)"), {}, "unit in its name and"),
        ("runs.csv", "N,D,train_loss,val_loss\n1,2,3,4", {}, "train_loss\n  val_loss"),
        ("runs.csv", "N,D,loss,eval/loss\n1,2,3,4", {}, "2 columns that could be the loss"),
        ("runs.csv", "N,D,loss,loss\n1,2,3,4", {}, "2 columns that could be the loss"),
        ("runs.csv", "a/params,b/params,D,loss\n1,2,3,4", {}, "a/params, b/params"),
        ("runs.csv", PLAIN, {"loss_column": "los"}, "did you mean loss"),
        ("runs.csv", PLAIN, {"where": ["run=z"]}, "run holds a, b, c"),
        ("runs.csv", PLAIN, {"where": ["run"]}, "COLUMN=VALUE"),
        ("runs.csv", PLAIN, {"count": "total"}, "needs a column params_total"),
        ("runs.xlsx", PLAIN, {}, "cannot be read as a .xlsx"),
        ("runs.parquet", PLAIN, {}, "cannot be read as a .parquet"),
        ("runs.xls", PLAIN, {}, "save it as .xlsx"),
        ("runs.jsonl", '{"a": 1}\n{"a": \n', {}, "line 2 is not JSON"),
        ("runs.json", "[1, 2]", {}, "holds no runs"),
        pytest.param("runs.json", "[" * 100_000, {}, "cannot be read", id="deep"),
    ],
)
def test_bad_input_is_refused_with_the_cause(tmp_path, name, text, options, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(tmp_path, text, name, **options)
    assert name in str(refusal.value)


def test_files_as_published_match_their_tidy_tables(shared_data):
    def amounts(path, **options):
        rows = read_table(shared_data / path, TableOptions(**options)).rows
        return rows.sort_values(["loss", "params", "tokens"])[["params", "tokens", "loss"]]

    for found, expected in [
        (amounts("as-published/epoch.csv")[:-5], amounts("tables/epoch.csv")),
        (
            amounts("as-published/steplaw.csv", loss_column="smooth loss"),
            amounts("tables/steplaw.csv"),
        ),
        (
            amounts("as-published/gemstones_cooldown.jsonl"),
            amounts("tables/gemstones.csv", where=["group=cooldown"]),
        ),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_one_runs_history_asks_which_loss(shared_data):
    path = shared_data / "as-published/olmo_ladder_one_run.csv"
    with pytest.raises(UserError, match="eval/c4_en-validation/CrossEntropyLoss"):
        read_table(path)
    last = read_table(
        path, TableOptions(loss_column="eval/c4_en-validation/CrossEntropyLoss")
    ).rows.iloc[-1]
    assert (last.tokens, last.flops) == pytest.approx((3812622336, 7.256912e18))
