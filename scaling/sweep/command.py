"""The command template of the user's own trainer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scaling.spec.run import BRANCHING, CommandSpec, RunSpec
from scaling.spec.training import TrainSpec
from scaling.sweep.grid import Point
from scaling.sweep.store.records import Json, PlannedRun, Row
from scaling_base.errors import UserError, suggest

KNOWN_AT_START = (
    *("run", "folder", "result", "progress", "branch_from", "branch_to"),
    *("gpus", "nodes", "node_rank", "master_addr", "master_port"),
)
"""Placeholders that the worker fills."""
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")

_IN_STEPS = {
    "tokens": {"tokens", "steps", "branch_step", "cooldown_steps"},
    "warmup_tokens": {"warmup_steps"},
    "cooldown": {"cooldown_steps", "branch_step"},
}
"""The placeholders that carry each of these settings. Others may change their rounding."""


def fill(arguments: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """Each argument stays one argument, whatever the values hold, and no shell reads it."""
    return [PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in arguments]


def placeholders(arguments: Sequence[str]) -> set[str]:
    return {name for word in arguments for name in PLACEHOLDER.findall(word)}


def resolve_command(
    arguments: Sequence[str],
    code: str,
    row: Row,
    train: TrainSpec,
    spec: RunSpec | None,
    extra: Json,
) -> CommandSpec:
    offered = train.model_dump() | {"params": row.params, "tokens": row.tokens}
    offered |= {"branch_step": train.branch_step}
    if spec:
        offered |= spec.model.model_dump(exclude={"custom"})
        offered |= {"objective": spec.data.objective}
        if path := spec.data.settings.path:  # A mixture has no one path.
            offered["data"] = str(path)
    offered |= extra
    used = placeholders(arguments)
    if unknown := used - offered.keys() - set(KNOWN_AT_START):
        hint = "" if spec else " (a model's shape needs `data`, for its vocabulary)"
        choices = suggest(min(unknown), [*offered, *KNOWN_AT_START])
        raise UserError(f"command: {{{min(unknown)}}} is not a placeholder{hint}; {choices}")
    if "result" not in used:
        raise UserError('command: has no {result}; pass it, and write {"loss": ...} to that file')
    # What the command is not told cannot change its loss; but sizes, budgets and seeds stay apart.
    kept = (used & offered.keys()) | {"params", "tokens", "seed"}
    if (used - extra.keys()) & {"branch_from", "branch_to"}:
        if missing := BRANCHING - used:
            raise UserError(f"command: has no {{{min(missing)}}}, which branching needs; pass it")
        kept |= {"schedule", "batch_tokens"}
    return CommandSpec(
        arguments=tuple(arguments),
        values={name: offered[name] for name in sorted(kept)},
        code=code,
        data=spec.data.fingerprint if spec else None,
    )


def require_axes_passed(resolved: Sequence[tuple[Point, PlannedRun]]) -> None:
    """Refuses runs that differ in a setting of which their commands show no trace."""
    commands = [run.command for _, run in resolved if run.command]
    used = placeholders(commands[0].arguments)
    settings = [dict(_settings(point)) for point, _ in resolved]
    for axis in dict.fromkeys(axis for each in settings for axis in each):
        if used & _IN_STEPS.get(axis, {axis}):
            continue
        telling = used.difference(*_IN_STEPS.values())
        seen: dict[str, str] = {}
        for (point, _), command, each in zip(resolved, commands, settings, strict=True):
            # A setting of the model also changes the count of its parameters a little.
            values = command.values | {"params": point.target.params or command.values["params"]}
            told, value = repr([values.get(name) for name in telling]), repr(each.get(axis))
            if seen.setdefault(told, value) != value:
                name = min(_IN_STEPS.get(axis, {axis}), key=lambda name: name != axis)
                raise UserError(
                    f"{point.place}.{axis}: differs between runs, but the command never receives "
                    f"it; pass {{{name}}}, or give {axis} one value"
                )


def _settings(point: Point) -> Iterator[tuple[str, Any]]:
    for section, overrides in point.overrides.items():
        for key, value in overrides.items():
            yield "data" if (section, key) == ("data", "path") else key, value
    yield "params", point.target.params
    yield "tokens", (point.target.tokens, point.target.tokens_per_param, point.target.flops)
