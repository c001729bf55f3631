"""A run as the configs of other trainers. Nothing here imports one of them."""

from dataclasses import dataclass
from pathlib import Path

from scaling.advise.export.olmo_core import for_olmo_core
from scaling.advise.export.run import Run, render
from scaling.advise.export.torchtitan import for_torchtitan
from scaling.advise.export.transformers import for_transformers
from scaling.spec.cost.placement import Placement
from scaling.spec.data import DataSpec
from scaling.spec.model import ModelSpec
from scaling.spec.training import TrainSpec
from scaling_base.errors import UserError
from scaling_base.files import require_new, write_atomically

TRAINERS = {
    "transformers": for_transformers,
    "OLMo-core": for_olmo_core,
    "torchtitan": for_torchtitan,
}


@dataclass(frozen=True)
class Exported:
    files: tuple[Path, ...]
    trainers: tuple[str, ...]
    """Those that have a config among the files."""
    left_out: dict[str, str]
    """For each of the others, why it cannot train this run."""


def export_run(
    folder: Path,
    model: ModelSpec,
    train: TrainSpec,
    placement: Placement | None = None,
    data: DataSpec | None = None,
    preface: str = "",
) -> Exported:
    """Without a `placement` the configs are for one GPU, and without `data` for plain text.

    The README quotes `preface`. No file is replaced, and either all are written or none.
    """
    run = Run(model, train, placement, data)
    handovers, left_out = {}, {}
    for trainer, hand_over in TRAINERS.items():
        try:
            handovers[trainer] = hand_over(run)
        except UserError as reason:
            left_out[trainer] = str(reason)
    readme = render("README.md", run, preface=preface, handovers=handovers, left_out=left_out)
    texts = {"README.md": readme}
    for handover in handovers.values():
        texts |= handover.files
    return Exported(_write_all(folder, texts), tuple(handovers), left_out)


def _write_all(folder: Path, texts: dict[str, str]) -> tuple[Path, ...]:
    if folder.is_file():
        raise UserError(f"{folder} is a file; name a folder to export to")
    paths = tuple(folder / name for name in texts)
    for path in paths:
        require_new(path)
    try:
        for path, text in zip(paths, texts.values(), strict=True):
            write_atomically(path, text)
    except BaseException:
        for path in filter(Path.exists, paths):
            path.unlink()
        raise
    return paths
