"""The docs' examples run as written, offline."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from bci_mtml.cli.main import _parser, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (.*) -->\n+)?```python\n((?s:.*?))```")


def examples(page):
    return [block for block in BLOCK.findall(page.read_text(encoding="utf-8")) if not block[0].startswith("not run")]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "pipelines", "pipelines")
    namespace, skipped = {"__name__": "example"}, None
    for note, code in examples(page):
        if note == "needs: physionet":
            try:
                request.getfixturevalue("physionet")
            except pytest.skip.Exception as reason:
                skipped = reason
                continue
        exec(compile(code, page.name, "exec"), namespace)
    if skipped:
        raise skipped


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8").replace("\\\n", ""), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines() if line.startswith("bci-mtml ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.slow
def test_the_commands_of_getting_started_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {main(words) for words in commands(ROOT / "docs/getting-started.md") if "public" not in words} == {0}


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_that_need_the_readers_files_at_least_parse(page):
    for words in commands(page):
        assert _parser(words[0]).parse_args(words).run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
