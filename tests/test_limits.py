"""Input past a stated limit is refused by the real command, under caps on memory and CPU time."""

import resource
import zipfile

import pyarrow as pa
import pytest
from pyarrow import parquet

MEMORY_BYTES = 2**30
CPU_SECONDS = 10


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def text(content):
    return lambda path: path.write_text(content)


def sparse(path):
    with path.open("wb") as file:
        file.write(b"{")
        file.truncate(8 * MEMORY_BYTES)


def packed_spreadsheet(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet1.xml", "w") as sheet,
    ):
        for _ in range(257):
            sheet.write(b" " * 2**20)


def packed_parquet(path):
    parquet.write_table(pa.table({name: pa.nulls(12_000_000) for name in "NDL"}), path)


AXIS = list(range(1, 1001))
TRILLION_RUNS = f"name: a\ndata: b\ngrid: {dict.fromkeys(['params', 'tokens', 'seed', 'lr'], AXIS)}"
OWN_KEYS = "".join(f'{{"key{row}": 1}}\n' for row in range(50_000))
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("command", "name", "write", "message"),
    [
        ("plan", "runs.yaml", text(TRILLION_RUNS), "limit of 50,000"),
        ("plan", "wide.yaml", text("name: a\nmodel: {width: 1T}"), "model.width"),
        ("plan", "deep.yaml", text("name: " + "[" * 1_000_000), "nest"),
        ("plan", "aliases.yaml", text(ALIASES), "500,000 values"),
        ("plan", "large.yaml", sparse, "2 MB"),
        ("fit", "large.csv", sparse, "256 MiB"),
        ("fit", "packed.xlsx", packed_spreadsheet, "256 MiB"),
        ("fit", "packed.parquet", packed_parquet, "1,000,000 rows"),
        ("fit", "long.csv", text("N,D,loss\n" + "1,2,3\n" * 7_000_000), "1,000,000 rows"),
        ("fit", "wide.csv", text("N,D,loss" + "," * 9000 + "\n1,2,3" * 9000), "20,000,000 cells"),
        ("fit", "sparse.jsonl", text(OWN_KEYS), "20,000,000 cells"),
        ("fit", "nested.json", text("[" * 1_000_000), "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_a_refusal_is_quick_and_small(cli, tmp_path, command, name, write, message):
    write(tmp_path / name)
    assert message in cli(command, tmp_path / name, ok=False, preexec_fn=capped).stderr
