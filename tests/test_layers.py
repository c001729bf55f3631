"""Imports go one way."""

import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT

MAY_IMPORT = {
    "scaling_base": set(),
    "scaling_laws": set(),
    "spec": set(),
    "model": {"spec"},
    "data": {"spec"},
    "sweep": {"spec"},
    "train": {"spec", "model", "data", "sweep"},
    "infer": {"spec", "model", "data", "sweep"},
    "tracking": {"spec", "sweep"},
    "launch": {"spec", "data", "sweep", "train", "tracking"},
    "advise": {"spec", "sweep", "scaling_laws"},
}


def layer_of(module):
    first, _, rest = module.partition(".")
    return rest.partition(".")[0] or "scaling" if first == "scaling" else first


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    folder = ROOT / ("analysis" if layer.startswith("scaling_") else "scaling") / layer
    imported = set()
    for node in (
        node for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    ):
        if isinstance(node, ast.ImportFrom):
            imported |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
    assert imported
    ours = {layer_of(module) for module in imported if module.startswith("scaling")}
    assert ours <= MAY_IMPORT[layer] | {layer, "scaling_base"}


def test_only_models_and_training_load_torch():
    folders = [
        ROOT / "scaling" / name for name in ("spec", "data", "sweep", "launch", "advise", "cli")
    ]
    modules = [
        f"scaling.{file.parent.name}.{file.stem}" for f in folders for file in f.glob("[a-z]*.py")
    ]
    modules += [
        f"scaling_laws.{file.stem}" for file in ROOT.glob("analysis/scaling_laws/[a-z]*.py")
    ]
    check = f"import sys, {', '.join(modules)}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_help_loads_nothing_heavy():
    check = "import sys; from scaling.cli.app import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", check], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "pandas", "pydantic"} & set(loaded.stdout.split())
