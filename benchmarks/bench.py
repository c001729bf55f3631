"""What the training benchmarks share: options, text, sweeps through `submit`, and verdicts."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import yaml

from scaling.data.prepare import prepare_data, standard_library_files
from scaling.launch.cancelling import cancel
from scaling.launch.profile import local_gpus
from scaling.launch.progress import wait
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Json, Stored
from scaling_base.layout import format_table

GPT2_VOCABULARY = 50_257


@dataclass
class Bench:
    folder: Path
    tiny: bool
    """Toy sizes on the CPU, which show that a command works and say nothing of speed."""
    missed: list[str] = field(default_factory=list)

    def pick(self, full: Any, tiny: Any) -> Any:
        return tiny if self.tiny else full

    def text(self, vocabulary: int = 512) -> Json:
        """The standard library as a sweep's `data`."""
        path = self.folder / f"python-{vocabulary}"
        prepare_data(standard_library_files()[:: self.pick(1, 16)], path, vocab=vocabulary)
        return {"path": str(path)} | self.pick({}, {"validation_tokens": 1024})

    def wide_text(self) -> Json:
        """The same text, repeated as needed, under an output head as wide as GPT-2's."""
        folder, scored = self.folder / "wide", self.pick(2**20, 1024)
        if not folder.exists():
            tokens = np.fromfile(f"{self.text()['path']}/train.bin", np.uint16)
            folder.mkdir()
            tokens[: scored + 1].tofile(folder / "val.bin")
            tokens[scored + 1 :].tofile(folder / "train.bin")
        vocabulary = self.pick(GPT2_VOCABULARY, 601)
        only_timed = {"max_epochs": 10_000, "max_overlap": 1}
        return {"path": str(folder), "vocab_size": vocabulary} | only_timed

    def sweep(self, **keys: Any) -> Path:
        """A sweep file. Its folder will be beside it."""
        file = self.folder / f"sweep-{len(list(self.folder.glob('*.yaml')))}.yaml"
        file.write_text(yaml.safe_dump({"name": file.stem} | keys))
        return file

    def empty_compile_cache(self) -> None:
        cache = tempfile.mkdtemp(prefix="compiled-", dir=self.folder)
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton")

    @contextmanager
    def training(self, sweep: Path, pilot: bool = False) -> Iterator[SweepFolder]:
        """Submits a sweep, and leaves no worker behind."""
        folder = SweepFolder(submit(sweep, sweep.with_suffix(""), pilot=pilot).folder)
        try:
            yield folder
        finally:
            cancel(folder.path)

    def pilot(self, sweep: Path) -> SweepFolder:
        with self.training(sweep, pilot=True) as folder:
            finished(folder, "planned")
        return folder

    def train(self, sweep: Path) -> list[Json]:
        with self.training(sweep) as folder:
            return finished(folder)

    def check(self, claim: str, holds: bool) -> None:
        print(f"{'ok    ' if holds else 'MISSED'}  {claim}", flush=True)
        self.missed += [] if holds else [claim]

    def target(self, claim: str, holds: bool) -> None:
        """A check that only means something at full size."""
        if self.tiny:
            print(f"toy     {claim}", flush=True)
        else:
            self.check(claim, holds)

    def agree(self, what: str, ours: list[Json], theirs: list[Json], tolerance: float) -> None:
        gaps = [abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, theirs, strict=True)]
        self.check(
            f"{what}: losses differ by up to {max(gaps):.3%} (limit {tolerance:.2%})",
            all(gap <= tolerance for gap in gaps),
        )


def finished(folder: SweepFolder, state: str = "done") -> list[Json]:
    """The table of runs, by size and then budget, once all have reached `state`."""
    rows = wait(folder.path).rows
    if undone := [row for row in rows if row["state"] != state]:
        for log in folder.path.glob("trunks/*/train.log"):
            print(log, log.read_text()[-3000:], sep="\n", file=sys.stderr)
        sys.exit(f"{undone[0]['run']} is {undone[0]['state']}: {undone[0].get('cause')}")
    return rows


def trunk_note(folder: SweepFolder, kind: type[Stored]) -> Json:
    """Of a sweep that has one trunk."""
    (name,) = folder.names_in("trunks")
    return dict(folder.trunk(name).read(kind) or {})


def without_gpus() -> Any:
    return patch.dict(os.environ, CUDA_VISIBLE_DEVICES="")


def show(rows: list[Json], **formats: str) -> None:
    def cell(value: object, style: str) -> str:
        return "-" if value is None else format(value, style)

    cells = [[cell(row.get(name), style) for name, style in formats.items()] for row in rows]
    print(f"\n{format_table([name.replace('_', ' ') for name in formats], cells)}\n", flush=True)


def run(about: str | None, *parts: Callable[[Bench], None]) -> NoReturn:
    """A benchmark's command line. Parts named `..._cpu` need no GPU. A miss exits non-zero."""
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if len(parts) > 1:
        parser.add_argument("part", choices=by_name)
    parser.add_argument("--tiny", action="store_true", help="Toy sizes, on the CPU.")
    parser.add_argument("--out", type=Path, help="A new folder in which to keep the runs.")
    options = parser.parse_args()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists; finished runs would not be timed again")
    part = by_name[options.part] if len(parts) > 1 else parts[0]
    if options.tiny:
        os.environ["TORCH_COMPILE_DISABLE"] = "1"
    if options.tiny or part.__name__.endswith("_cpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif gpus := local_gpus():
        os.environ["CUDA_VISIBLE_DEVICES"], gpu = next(iter(gpus.items()))
        print(f"On one {gpu.name}", flush=True)
    else:
        parser.error("there is no GPU here; --tiny runs toy sizes on the CPU")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(options.out or scratch).resolve(), options.tiny)
        bench.folder.mkdir(parents=True, exist_ok=True)
        part(bench)
    sys.exit(bool(bench.missed))
