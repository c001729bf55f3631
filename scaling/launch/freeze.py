"""Copies the code that jobs will run into the sweep folder, out of the way of later edits."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import scaling_base
from scaling.spec.code import files_under, fingerprint_files
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Provenance, TrainerFiles
from scaling.sweep.trainer_files import absolute, is_profile
from scaling_base.files import replacing

_BASE = Path(scaling_base.__file__).parent
OUR_PACKAGES = (Path(__file__).parents[1], _BASE, _BASE.with_name("scaling_laws"))


def code_name(user_code: Sequence[Path]) -> str:
    return f"{scaling_base.__version__}-{fingerprint_files([*OUR_PACKAGES, *user_code])}"


def freeze_code(folder: SweepFolder, name: str, user_code: Sequence[Path]) -> None:
    """Call this only with the folder locked."""
    frozen = folder.code(name)
    if frozen.exists():
        return
    scratch = frozen.with_name(".copying")
    shutil.rmtree(scratch, ignore_errors=True)
    for file, place in files_under([*OUR_PACKAGES, *user_code]):
        if not is_profile(file):  # Its `setup` may hold secrets.
            (scratch / place).parent.mkdir(parents=True, exist_ok=True)
            ours = any(map(file.is_relative_to, OUR_PACKAGES))  # Other users' jobs may run these.
            (shutil.copyfile if ours else shutil.copy)(file, scratch / place)
    scratch.rename(frozen)


def freeze_trainer(folder: SweepFolder, files: TrainerFiles, home: Path) -> None:
    """The copies are for their owner alone, since a command may name a file of keys."""
    for name, fingerprint in files.files.items():
        if not (copy := folder.trainer_file(fingerprint)).exists():
            original = absolute(home, name)
            with replacing(copy) as scratch:
                scratch.touch(original.stat().st_mode & 0o100 | 0o600)
                scratch.write_bytes(original.read_bytes())
    folder.save_trainer_files(files)


def provenance(sweep_file: Path) -> Provenance:
    checkout = OUR_PACKAGES[0].parent
    return Provenance(
        time=time.strftime("%FT%T%z"),
        scaling=scaling_base.__version__,
        scaling_commit=_commit(checkout) if (checkout / ".git").exists() else None,
        sweep_file=sweep_file,
        commit=_commit(sweep_file.parent),
    )


def _commit(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    found = subprocess.run(describe, cwd=folder, capture_output=True, text=True, check=False)
    return found.stdout.strip() or None
