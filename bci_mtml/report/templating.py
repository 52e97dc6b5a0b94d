"""The templates of all pages. Users' text stays text in them."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bci_mtml.report import wording
from bci_mtml.utils.files import atomic_path

TEMPLATES = Environment(
    loader=PackageLoader("bci_mtml.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,  # A template is rendered about once, and optimising it takes longer than that.
)
TEMPLATES.globals.update(wording=wording)
TEMPLATES.filters.update(percent=wording.percent, short=wording.short, counted=wording.count)


def write_html(path: Path, template: str, /, **content: object) -> Path:
    with atomic_path(path) as scratch:
        scratch.write_text(TEMPLATES.get_template(template).render(content), encoding="utf-8", errors="replace")
    return path
