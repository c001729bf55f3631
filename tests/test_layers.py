"""Imports go one way."""

import ast
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

MAY_IMPORT = {
    "scaling_base": set(),
    "scaling_laws": set(),
    "spec": set(),
    "model": {"spec"},
    "data": {"spec"},
    "sweep": {"spec"},
    "evaluation": {"spec", "data", "sweep"},
    "train": {"spec", "model", "data", "sweep", "evaluation"},
    "infer": {"spec", "model", "data", "sweep"},
    "tracking": {"spec", "sweep"},
    "launch": {"spec", "data", "sweep", "evaluation", "train", "tracking"},
    "advise": {"spec", "data", "sweep", "scaling_laws"},
}


def layer_of(module):
    first, _, rest = module.partition(".")
    return rest.partition(".")[0] or "scaling" if first == "scaling" else first


def modules_in(folder):
    """Each module's dotted name, with its file."""
    top = ROOT / "analysis" if folder.is_relative_to(ROOT / "analysis") else ROOT
    return {
        ".".join(file.relative_to(top).with_suffix("").parts): file for file in folder.rglob("*.py")
    }


def imported_by(file):
    """Dotted names, including those that are imported inside a function or only for types."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def folder_of(layer):
    return ROOT / ("analysis" if layer.startswith("scaling_") else "scaling") / layer


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    imported = {name for file in folder_of(layer).rglob("*.py") for name in imported_by(file)}
    assert imported
    if layer == "sweep":
        imported = {name for name in imported if not name.startswith("scaling_laws.design.")}
    ours = {layer_of(module) for module in imported if module.startswith("scaling")}
    assert ours <= MAY_IMPORT[layer] | {layer, "scaling_base"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_no_folder_holds_over_15_modules(layer):
    counts = Counter(file.parent for file in folder_of(layer).rglob("*.py"))
    assert max(counts.values()) <= 15, counts


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_no_imports_form_a_circle_among_the_modules_and_folders_of_a_folder(layer):
    modules = modules_in(folder_of(layer))
    graph = defaultdict(set)
    for module, file in modules.items():
        for name in imported_by(file):
            owner = name.rpartition(".")[0]
            homes = (name, f"{name}.__init__", owner, f"{owner}.__init__")
            other = next((home for home in homes if home in modules), module)
            here, there = module.split("."), other.split(".")
            # An import joins the two siblings at which the paths part.
            for depth, (one, two) in enumerate(zip(here, there, strict=False), 1):
                if one != two:
                    graph[tuple(here[:depth])].add(tuple(there[:depth]))
                    break
    TopologicalSorter(graph).prepare()  # A circle raises an error that names it.
    assert graph or len(modules) <= 5


def loaded_by(script):
    command = [sys.executable, "-c", f"import sys; {script}; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_only_models_and_training_load_torch():
    layers = ("spec", "data", "sweep", "launch", "advise", "cli", "scaling_laws")
    modules = [name for layer in layers for name in modules_in(folder_of(layer))]
    assert "torch" not in loaded_by(f"import {', '.join(m for m in modules if '__' not in m)}")


def test_planning_loads_neither_pandas_nor_scipy():
    loaded = loaded_by("import scaling.sweep.plan")
    assert "scaling_laws.design.choosing" in loaded
    assert not {"pandas", "scipy"} & loaded


def test_help_loads_nothing_heavy():
    loaded = loaded_by("from scaling.cli.app import build_app; build_app()")
    assert not {"numpy", "pandas", "pydantic"} & loaded
