import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import dotmo

LAYERS = [
    {"errors", "pool"},
    {"cpu", "cuda"},
    {"filters", "luminance", "io", "settings"},
    {"config"},
    {"geometry"},
    {"bilateral", "guidance", "sift"},
    {"operators", "data"},
    {"features", "api"},
    {"pipeline"},
    {"sfm"},
    {"evaluation"},
    {"datasets"},
    {"training"},
    {"cli"},
]
HEIGHTS = {name: index for index, layer in enumerate(LAYERS) for name in layer}
# What `from dotmo import NAME` reaches, where NAME is no module.
EXPORTS = {**dotmo._LAZY_EXPORTS, "InputError": "dotmo.errors"}


def imported_names(source, package):
    """In full, from anywhere in the file: in functions, behind `if`, and relative ones too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def forbidden_imports(source, path):
    """The parts that a file at `path` under dotmo/ imports, though they are not below its own."""
    own = path.parts[0].removesuffix(".py")
    names = [name.split(".") for name in imported_names(source, ".".join(("dotmo", *path.parent.parts)))]
    parts = {name[1] for name in names if name[0] == "dotmo" and len(name) > 1} - {"__version__"}
    parts = {EXPORTS[part].split(".")[1] if part in EXPORTS else part for part in parts}
    return {part for part in parts - {own} if HEIGHTS[part] >= HEIGHTS[own]}


def test_imports_run_one_way():
    package = Path(dotmo.__file__).parent
    paths = [source.relative_to(package) for source in package.rglob("*.py")]
    paths = [path for path in paths if not path.parts[0].startswith("__")]
    assert {path.parts[0].removesuffix(".py") for path in paths} == set(HEIGHTS)
    found = {str(path): forbidden_imports((package / path).read_text(encoding="utf-8"), path) for path in paths}
    assert not {path: parts for path, parts in found.items() if parts}


@pytest.mark.parametrize(
    ("source", "forbidden"),
    [
        ("import dotmo.cli.main", {"cli"}),
        ("import os, dotmo.cli as commands", {"cli"}),
        ("from dotmo import training", {"training"}),
        ("from dotmo import (\n    io,\n    training as t,\n)", {"training"}),
        ("from dotmo.training.recipe import Recipe", {"training"}),
        ("def late():\n    if True: from dotmo.pipeline import plan", {"pipeline"}),
        ("from ..cli import main", {"cli"}),
        ("from .. import features", {"features"}),
        ("from dotmo import load", {"api"}),
        ("from dotmo.data import warps", {"data"}),
        ("from . import base\nfrom dotmo import InputError, Stream, __version__, io\nimport dotmo.filters", set()),
        ('"""\nfrom dotmo.cli import main\n"""\nimport dotmore.cli', set()),
    ],
)
def test_the_check_sees_every_form_of_import(source, forbidden):
    assert forbidden_imports(source, Path("operators/new.py")) == forbidden
