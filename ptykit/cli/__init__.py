"""The command line: a thin shell over the functions of the same names."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ptykit.cli import attack, audit, challenge, compare, gate, keys, plan, plugins, verify, wrap
from ptykit.cli.common import printable
from ptykit.errors import CheckError, InputError, missing_dependency
from ptykit.training import ranks


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        if arguments[:1] in (["wrap"], ["attack"], ["audit"]) and ranks.take_part():
            return
        # Finding the schemes' flags means loading every plugin, which only wrap should wait for.
        build_app(with_schemes="wrap" in arguments or "_PTYKIT_COMPLETE" in os.environ)(arguments, prog_name="ptykit")
    except (InputError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except CheckError as error:
        print(f"Error: nothing was written, because {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except ModuleNotFoundError as error:
        if (advice := missing_dependency(error)) is None:
            raise
        print(f"Error: {advice}", file=sys.stderr)
        sys.exit(2)


def build_app(with_schemes: bool = True) -> typer.Typer:
    # Plain help starts faster, and a plain traceback shows no local variables, which may be secrets.
    app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
    app.callback()(_root)
    app.command("wrap")(wrap.with_scheme_flags() if with_schemes else wrap.without_scheme_flags())
    for command in (
        verify.verify,
        challenge.challenge,
        gate.gate,
        plan.plan,
        attack.attack,
        audit.audit,
        compare.compare,
        plugins.plugins,
    ):
        app.command()(command)
    app.add_typer(keys.app, name="keys")
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ptykit {version('ptykit')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Watermark a classifier, and prove ownership from its answers alone."""
