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


def test_the_worked_example_prints_what_the_manual_shows(cli):
    shown = re.search(
        r"```console\n\$ scaling (.*?)\n(.*?)```", (DOCS / "decisions.md").read_text(), re.DOTALL
    )
    assert cli(*shlex.split(shown[1])).stdout == shown[2]
