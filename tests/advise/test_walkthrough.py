import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_walkthrough_runs_as_written(cli, tmp_path):
    (tmp_path / "docs").symlink_to(DOCS)
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "walkthrough.md").read_text(), re.DOTALL)
    printed = ""
    for program, *arguments in map(shlex.split, "".join(blocks).splitlines()):
        assert program == "scaling"
        printed += cli(*arguments, cwd=tmp_path).stdout
    for words in ("compute wasted", "Nearly as good", "Beyond the data", "The forecast held"):
        assert words in printed
    assert "a held-out run" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures" / "forecast.pdf").is_file()


def test_the_large_run_prints_the_lines_that_the_manual_shows(cli, tmp_path):
    page = (DOCS / "large-run.md").read_text()
    (tmp_path / "slurm").symlink_to(DOCS.with_name("slurm"))
    (tmp_path / "prepare.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    steps = re.findall(r"```console\n\$ scaling (.*?)\n(.+?)```", page, re.DOTALL)
    for command, shown in steps:
        printed = cli(*shlex.split(command), cwd=tmp_path).stdout
        assert all(part in printed for part in shown.split("...\n")), printed
    assert len(steps) == 3 and (tmp_path / "big" / "config.json").is_file()


def test_the_worked_example_prints_what_the_manual_shows(cli):
    shown = re.search(
        r"```console\n\$ scaling (.*?)\n(.*?)```", (DOCS / "decisions.md").read_text(), re.DOTALL
    )
    assert cli(*shlex.split(shown[1])).stdout == shown[2]
