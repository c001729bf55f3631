"""A torchtitan recipe, which is a Python module. The template holds the mapping."""

from scaling.advise.export.run import Handover, Run, render


def for_torchtitan(run: Run) -> Handover:
    run.require_llama_like(norm=["rmsnorm"], bias=[False], schedule=["wsd", "cosine"])
    files = {"torchtitan_recipe.py": render("torchtitan.py", run)}
    return Handover(files, render("torchtitan.md", run))
