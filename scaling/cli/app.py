"""The `scaling` command."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

import scaling
from scaling_base.errors import UserError

if TYPE_CHECKING:
    import typer

COMMANDS = {
    "Start here": ("demo",),
    "Train": ("data", "plan", "submit", "status", "logs", "cancel", "export", "doctor", "sync"),
    "Score": ("evaluate",),
    "Decide": ("fit", "predict", "recommend", "report", "compare", "next", "tune", "check"),
    "Use a trained run": ("generate", "attention", "convert"),
}
"""Each is the function of that name in the module of that name."""


def build_app() -> "typer.Typer":
    import typer  # Here, where Ctrl-C is caught.

    app = typer.Typer(
        help=scaling.__doc__,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for panel, names in COMMANDS.items():
        for name in names:
            app.command(rich_help_panel=panel)(getattr(import_module(f"scaling.cli.{name}"), name))
    return app


def main() -> None:
    try:
        build_app()()
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
