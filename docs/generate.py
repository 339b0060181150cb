"""Write the pages and the example that follow from the code. `make docs` runs this, and a test compares."""

import ast
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from ptykit import hookspecs
from ptykit.cli import build_app
from ptykit.registry import REQUIRED
from ptykit.workflows.new_plugin import scaffold
from ptykit.workflows.plugins import plugins

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Generated from the code by `make docs`. -->"
EXAMPLE = "mosaic"
INTERFACE = "ptykit.protocols", "ptykit.attacking.protocol", "ptykit.suspects.endpoint", "ptykit.training.embedder"


def generated() -> dict[Path, str]:
    example = {f"examples/plugin/{path}": text for path, text in scaffold(EXAMPLE).items()}
    pages = {"docs/cli.md": page(cli()), "docs/hooks.md": page(hooks()), "docs/plugins.md": tutorial(example)}
    return {ROOT / path: text for path, text in (example | pages).items()}


def tutorial(example: dict[str, str]) -> str:
    """A code block that follows a comment with a file's path holds that file."""
    block = re.compile(r"(<!-- (examples/\S+) -->\n```\w+\n).*?^```", re.DOTALL | re.MULTILINE)
    return block.sub(lambda match: f"{match[1]}{example[match[2]]}```", (ROOT / "docs/plugins.md").read_text("utf-8"))


def cli() -> Iterator[str]:
    yield "# Command reference"
    yield "Exit codes: 0 done or verified, 3 not verified, 4 inconclusive, 2 bad usage or input, 1 a fault of ptykit's."
    yield "Each [scheme](#schemes) is also a flag of `wrap`. [installing.md](installing.md) sets up shell completion."
    yield from command("ptykit", typer.main.get_command(build_app(with_schemes=False)))
    ours = [component for component in plugins().components if component.package == "ptykit"]
    for kind in REQUIRED:
        yield f"## {kind.capitalize()}s"
        rows = []
        for component in sorted((c for c in ours if c.kind == kind), key=lambda c: c.name):
            rows.append((f"**{component.name}**", "", component.summary))
            rows += [(f"`--set {component.name}.{o.name}`", shown(o.default), o.help) for o in component.options]
        yield table(("Name and options", "Default", "Meaning"), rows)


def command(path: str, found: Any) -> Iterator[str]:
    yield f"## {path}"
    yield inspect.cleandoc(found.help or "")
    if rows := [(usage(p), "required" if p.required else shown(p.default), p.help or "") for p in found.params]:
        yield table(("Argument or option", "Default", "Meaning"), rows)
    for name, part in getattr(found, "commands", {}).items():
        yield from command(f"{path} {name}", part)


def usage(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return f"`{value}`"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"`{names}`" if parameter.is_flag else f"`{names} {value}`"


def shown(default: object) -> str:
    return "" if default is None or default is False else f"`{default}`"


def hooks() -> Iterator[str]:
    yield "# Hook reference"
    yield f"This is plugin API {hookspecs.API_VERSION}. [plugins.md](plugins.md) is the tutorial."
    yield inspect.getdoc(hookspecs) or ""
    specs = [node for node in source_of("ptykit.hookspecs").body if isinstance(node, ast.FunctionDef)]
    yield table(("Hook", "Meaning"), [(f"`{signature(spec)}`", ast.get_docstring(spec) or "") for spec in specs])
    for module in INTERFACE:
        tree = source_of(module)
        yield f"## {module}"
        yield ast.get_docstring(tree) or ""
        if aliases := list(members(tree.body)):
            yield table(("Alias", "Meaning"), aliases)
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                yield f"### {node.name}"
                yield ast.get_docstring(node) or ""
                if rows := list(members(node.body)):
                    yield table(("Member", "Meaning"), rows)


def source_of(module: str) -> ast.Module:
    """Attributes' docstrings exist only in the source."""
    return ast.parse((ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8"))


def members(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield f"`{signature(node)}`", ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            is_documented = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            yield f"`{ast.unparse(node)}`", following.value.value if is_documented else ""


def signature(function: ast.FunctionDef) -> str:
    returns = ast.unparse(function.returns)
    if "property" in map(ast.unparse, function.decorator_list):
        return f"{function.name}: {returns}"
    return f"{function.name}({re.sub(r'^self(, )?', '', ast.unparse(function.args))}) -> {returns}"


def table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [heads, ("---",) * len(heads), *rows]
    return "\n".join("| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in line) + " |" for line in lines)


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join([NOTICE, *filter(None, blocks)]) + "\n"


if __name__ == "__main__":
    for path, text in generated().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
