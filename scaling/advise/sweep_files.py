"""Writes sweep and recipe files, and says what a new sweep file takes over from an old run."""

from pathlib import Path

import yaml

from scaling.spec.model import ModelSettings
from scaling.spec.training import TrainSettings
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.records import Json
from scaling_base.errors import UserError
from scaling_base.files import require_new, user_path, write_atomically

_OUR_AXES = {*ModelSettings.model_fields, *TrainSettings.model_fields, "objective", "data"}


def home_of(run: StoredRun) -> Path:
    """The folder of its sweep file, where the user's own code is looked for."""
    return run.description.submitted.sweep_file.parent


def untrusted(custom: str, run: StoredRun) -> UserError:
    return UserError(
        f"a new run's shape is counted with {custom}, which runs the code in {home_of(run)}; "
        "if you trust that, add --trust-code"
    )


def write_settings(path: str | Path, header: str, content: Json, home: Path | None = None) -> Path:
    """Writes `content` as YAML under the comment `header`. It replaces nothing.

    A sweep that runs code of its own must be written into the `home` of that code.
    """
    path = user_path(path)
    require_new(path)
    if home and path.resolve().parent != home:
        raise UserError(
            f"this sweep runs code of its own from {home}; write the file into that folder"
        )
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
    write_atomically(path, header + text)
    return path


def inherited_settings(run: StoredRun) -> Json:
    """The run's own trainer and code, if it has any, and its sweep's cap on spending."""
    settings: Json = {}
    old = run.description
    if old.command:
        settings["command"] = list(old.command.arguments)
    if code := old.code[:-1] if old.settings.model.get("custom") and old.spec else old.code:
        settings["code"] = list(map(str, code))
    if cap := SweepFolder(run.sweep).queue().max_gpu_hours:
        settings["max_gpu_hours"] = cap
    return settings


def trainer_axes(run: StoredRun) -> Json:
    """Its values of the axes that only the user's trainer knows."""
    values = run.description.command.values if run.description.command else {}
    axes = (values.keys() & run.description.variant.keys()) - _OUR_AXES
    return {axis: values[axis] for axis in sorted(axes)}
