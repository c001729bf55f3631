"""The user's own trainer: a command template, and the files that it runs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scaling.spec.run import CommandSpec, RunSpec
from scaling.spec.training import TrainSpec
from scaling.sweep.file import SweepFile
from scaling.sweep.store.records import Json, Row
from scaling_base.errors import UserError, suggest
from scaling_base.files import user_path

KNOWN_AT_START = ("run", "folder", "result", "gpus", "nodes", "node_rank")
"""Placeholders that the worker fills."""

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def fill(arguments: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """Each argument stays one argument, whatever the values hold, and no shell reads it."""
    return [_PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in arguments]


def resolve_command(
    arguments: Sequence[str],
    code: str,
    row: Row,
    train: TrainSpec,
    spec: RunSpec | None,
    extra: Json,
) -> CommandSpec:
    offered = train.model_dump() | {"params": row.params, "tokens": row.tokens}
    if spec:
        offered |= spec.model.model_dump(exclude={"custom"})
        offered |= {"objective": spec.data.objective}
        if path := spec.data.settings.path:  # A mixture has no one path.
            offered["data"] = str(path)
    offered |= extra
    used = {name for word in arguments for name in _PLACEHOLDER.findall(word)}
    if unknown := used - offered.keys() - set(KNOWN_AT_START):
        hint = "" if spec else " (a model's shape needs `data`, for its vocabulary)"
        choices = suggest(min(unknown), [*offered, *KNOWN_AT_START])
        raise UserError(f"command: {{{min(unknown)}}} is not a placeholder{hint}; {choices}")
    if "result" not in used:
        raise UserError('command: has no {result}; pass it, and write {"loss": ...} to that file')
    # What the command is not told cannot change its loss; but sizes, budgets and seeds stay apart.
    kept = (used & offered.keys()) | {"params", "tokens", "seed"}
    return CommandSpec(
        arguments=tuple(arguments),
        values={name: offered[name] for name in sorted(kept)},
        code=code,
        data=spec.data.fingerprint if spec else None,
    )


def trainer_files(sweep: SweepFile, folder: Path) -> tuple[Path, ...]:
    """The sweep file's `code`, and any script that its command names."""
    scripts = [word for word in sweep.command or () if word.endswith((".py", ".sh"))]
    paths = [(folder / user_path(path)).resolve() for path in sweep.code]
    for path in paths:
        if not path.exists():
            raise UserError(f"code: {path} does not exist; paths are relative to the sweep file")
    for script in ((folder / word).resolve() for word in scripts if (folder / word).is_file()):
        if not any(script.is_relative_to(path) for path in paths):
            paths.append(script)
    if len({path.name for path in paths}) < len(paths):
        raise UserError("code: two entries have the same name; name the folder that holds both")
    return tuple(paths)
