import ast
import doctest
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import typer

import pleura
from pleura import api
from pleura.cli.main import app
from pleura.imaging.formats import write_phases
from pleura.imaging.label_files import write_label

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "lib" / "pleura"
LAYERS = (
    *("imaging", "networks", "segmentation", "motion", "simulation", "analysis"),
    *("studies", "training", "batch", "exchange", "annotation", "cxr", "server", "cli"),
)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_imports_run_downward():
    for height, layer in enumerate(LAYERS):
        forbidden = [f"pleura.{above}" for above in LAYERS[height + 1 :]] + ["monailabel"] * (
            layer != "server"
        )
        for path in (PACKAGE / layer).rglob("*.py"):
            assert not [name for name in imports_of(path) if name.startswith(tuple(forbidden))], path


def test_the_rules_of_annotation_know_no_web_framework():
    for path in (PACKAGE / "annotation").rglob("*.py"):
        assert not [name for name in imports_of(path) if name.startswith(("fastapi", "starlette"))], path


def test_no_class_name_is_defined_twice():
    names = Counter(
        node.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_help_loads_no_heavy_library():
    assert not loaded_by("import pleura.cli.main") & {"numpy", "torch", "fastapi"}


def test_every_command_is_in_the_manual():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    for name, command in typer.main.get_command(app).commands.items():
        for words in [f"{name} {sub}" for sub in getattr(command, "commands", ())] or [name]:
            assert f"pleura {words}" in manual


def test_links_in_the_manual_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("model/*/*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_manuals_python_example_runs(tmp_path, monkeypatch, child):
    monkeypatch.chdir(tmp_path)
    write_phases([image for image, _ in child[:2]], tmp_path / "child.nii.gz")
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert len(list(tmp_path.glob("masks/*.seg.nrrd"))) == 2


def test_the_examples_in_the_apis_docstrings_run(tmp_path, monkeypatch, child):
    monkeypatch.chdir(tmp_path)
    write_phases([image for image, _ in child[:2]], tmp_path / "child.nii.gz")
    write_label(child[0][1], tmp_path / "corrected.seg.nrrd")
    for module in (pleura, api):
        failed, tried = doctest.testmod(module, extraglobs={"pleura": pleura})
        assert tried and not failed
    assert sorted(path.name for path in tmp_path.glob("cycle/*")) == ["phase0.nii.gz", "phase1.nii.gz"]
