"""What a run is scored on besides its data's own validation sets."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from scaling.spec.code import fingerprint_files
from scaling.spec.data import DataSpec
from scaling.spec.record import Count, Record, digest
from scaling_base.errors import UserError
from scaling_base.files import user_path


def _column_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UserError(f"{name!r:.60} cannot name a column; use letters, digits, _, - and .")
    return name


Name = Annotated[str, AfterValidator(_column_name)]


class TaskSettings(Record):
    """The sweep file's `tasks`, for lm-evaluation-harness. A bare list stands for `names`."""

    names: tuple[Name, ...] = ()
    folder: Path | None = None
    """Holds task files of the user's own, as the harness's `--include_path` does."""
    fewshot: Annotated[int, Field(ge=0, le=100)] | None = None
    """Solved examples before each question; the task's own number unless set."""
    limit: Count | None = None
    """Score only the first so many questions."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, value: Any) -> Any:
        value = value if isinstance(value, dict | TaskSettings) else {"names": value}
        if isinstance(value, dict) and isinstance(names := value.get("names"), str):
            return value | {"names": names.replace(",", " ").split()}
        return value

    def benchmarks(self, home: Path) -> list["Benchmark"]:
        """`home` is the folder that paths are relative to."""
        folder = self.folder and (home / user_path(self.folder)).resolve()
        if folder and not folder.is_dir():
            raise UserError(f"{folder} is not a folder of task files")
        files = fingerprint_files([folder]) if folder else None
        shared: dict[str, Any] = {"fewshot": self.fewshot, "limit": self.limit}
        return [
            Benchmark(name=name, folder=folder, files=files, home=home, **shared)
            for name in dict.fromkeys(self.names)
        ]


class Benchmark(Record):
    """One task of the harness, or one group of them."""

    name: str
    folder: Path | None
    files: str | None
    """A fingerprint of that folder."""
    home: Path
    """Where the paths in its task file start."""
    fewshot: int | None
    limit: int | None

    @property
    def measure(self) -> str:
        return digest(self.model_dump(exclude={"folder", "home"}))


class FurtherValidation(Record):
    """A validation set that `scaling evaluate` added."""

    name: Name
    data: DataSpec
    """The run's data, with this as its only validation set."""

    @property
    def measure(self) -> str:
        return self.data.measure


Evaluation = Benchmark | FurtherValidation


def joined(
    data: DataSpec, old: Sequence[Evaluation], new: Sequence[Evaluation]
) -> tuple[Evaluation, ...]:
    """The evaluations of a run on this data. A new one replaces an old one of its name."""
    own = {suffix[1:]: measure for suffix, measure in data.measures.items()}
    for each in new:
        if own.get(each.name, each.measure) != each.measure:
            raise UserError(f"{each.name} already names a validation set; choose another name")
        if isinstance(each, Benchmark) and data.objective != "next-token":
            raise UserError(
                f"tasks need a model that predicts the next token, not {data.objective}"
            )
        is_only_expected = data.fingerprint.startswith("expected")
        if isinstance(each, Benchmark) and not (data.tokenizer or is_only_expected):
            raise UserError(f"tasks need a tokenizer, and {data.name} has none; set data.tokenizer")
    return tuple({each.name: each for each in (*old, *new) if each.name not in own}.values())
