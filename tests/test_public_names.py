"""The import paths that a released manual showed stay the real homes of their names."""

from importlib import import_module

import pytest

FRONT_DOORS = {
    "scaling": "cancel check compare export fit logs plan recommend status submit wait",
    "scaling_laws": "Constant Law fit",
}
HOMES = {
    "scaling.advise.extending": "next_runs",
    "scaling.advise.recipes": "tune",
    "scaling.advise.reporting": "report save_figure",
    "scaling.data.prepare": "prepare_data",
    "scaling.infer.decoding": "Decoding",
    "scaling.infer.text": "generate_text",
    "scaling.infer.trained": "load_run",
    "scaling.launch.doctor": "doctor",
    "scaling.model.families": "Decoder",
    "scaling.model.layers": "linear",
    "scaling.spec.counts": "count_params training_flops",
    "scaling.spec.model": "ModelSettings ModelSpec",
    "scaling.spec.shapes": "resolve_model",
}


@pytest.mark.parametrize("package, names", [*FRONT_DOORS.items(), ("scaling.model", "build_model")])
def test_a_package_offers_its_names(package, names):
    for name in names.split():
        assert callable(getattr(import_module(package), name))


@pytest.mark.parametrize("module, names", HOMES.items())
def test_a_module_defines_its_names(module, names):
    for name in names.split():
        assert getattr(import_module(module), name).__module__ == module
