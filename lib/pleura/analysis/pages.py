"""What the report's pages share: their templates, and pictures held inside the file."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from pleura.analysis.quantities import rounded
from pleura.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATES = Path(__file__).parent
_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.globals["rounded"] = rounded


def filled(template: str, **values: object) -> str:
    return _PAGES.get_template(template).render(**values)


def render(template: str, path: Path, **values: object) -> None:
    page = filled(template, **values)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def svg_url(figure: "Figure") -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return data_url("image/svg+xml", picture.getvalue())
