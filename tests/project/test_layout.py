import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import typer

from pleura.cli.main import app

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


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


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
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("model/*/*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors_in(target), f"{page.name}: {name}#{anchor}"
