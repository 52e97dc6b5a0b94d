"""Joins the manual's plain Markdown to the gallery and to the reference."""

import importlib
import re
from functools import cache
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

_EXAMPLE_LINK = re.compile(r"\]\(\.\./examples/gallery/?(?:(\w+)\.py)?\)")
_CALL = re.compile(r"(\w+)(\(.*\))?", re.DOTALL)
_PACKAGE = re.compile(r"^ +(bci_mtml[a-z_.]*)$", re.MULTILINE)


def link_examples(app: Sphinx, page: str, source: list[str]) -> None:
    """A link to an example's script leads to its page in the gallery."""
    source[0] = _EXAMPLE_LINK.sub(lambda link: f"](gallery/{link[1] or 'index'}.rst)", source[0])


def list_new_pages(app: Sphinx, page: str, source: list[str]) -> None:
    """A page that index.md does not place in the navigation goes at its end."""
    if page != app.config.root_doc:
        return
    placed = {page, *re.findall(r"^(?:.*<)?([\w/-]+)>?$", source[0], re.MULTILINE)}
    if others := sorted(name for name in app.env.found_docs - placed if "/" not in name):
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", ":caption: More", *others, "```"])


@cache
def public_names(reference: Path) -> dict[str, str]:
    packages = _PACKAGE.findall(reference.read_text(encoding="utf-8"))
    names = {name: f"{package}.{name}" for package in packages for name in _exported(package)}
    del names["evaluate"]  # in the manual, that is more often the command
    return names


def _exported(package: str) -> list[str]:
    return getattr(importlib.import_module(package), "__all__", [])


def link_public_names(app: Sphinx, tree: nodes.document) -> None:
    """Code such as `load_trials(source)` leads to its page in the reference."""
    names = public_names(app.srcdir / "reference.md")
    for code in list(tree.findall(nodes.literal)):
        call = _CALL.fullmatch(code.astext())
        if call and call[1] in names and isinstance(code.parent, nodes.paragraph):
            link = addnodes.pending_xref("", refdomain="py", reftype="obj", reftarget=names[call[1]])
            code.replace_self(link)
            link.append(code)


@cache
def _manual(folder: Path) -> str:
    return "".join(page.read_text(encoding="utf-8") for page in folder.glob("*.md"))


def skip_internal_members(
    app: Sphinx, owner: str, name: str, member: object, skip: bool, options: object
) -> bool | None:
    """A method is public if the manual names it. The others serve the package's own modules."""
    is_internal = owner == "class" and not re.search(rf"[`.]{name}[`(),]", _manual(app.srcdir))
    return True if is_internal else None


def setup(app: Sphinx) -> None:
    app.connect("source-read", link_examples)
    app.connect("source-read", list_new_pages)
    app.connect("autodoc-skip-member", skip_internal_members)
    app.connect("doctree-read", link_public_names)
