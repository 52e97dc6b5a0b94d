"""The docs' examples run as written, offline. The site's build runs those of the gallery."""

import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import mne
import pytest

from bci_mtml.cli.main import _parser, main
from docs._site import site_gallery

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
        with mne.use_log_level(None):  # puts back the level, if the example sets one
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


def example_page(output, figure=".. image-sg:: figure.png", credit="**Data.** Simulated."):
    return f"{credit}\n\n{figure}\n\n.. rst-class:: sphx-glr-script-out\n\n .. code-block:: none\n\n    {output}\n\n"


@pytest.mark.parametrize(
    ("page", "faults"),
    [
        (example_page("44/45 trials are right"), []),
        (example_page("Wrote /home/ada/me.bci"), ["it prints '/home/ada/me.bci'"]),
        (example_page("SignalWarning: C3 is flat"), ["it prints 'SignalWarning: C3 is flat'"]),
        (example_page("fine", figure=""), ["it draws no figure"]),
        (example_page("fine", credit=""), ["it does not credit its data"]),
    ],
    ids=["sound", "path", "warning", "no figure", "no credit"],
)
def test_the_site_refuses_an_example_that_is_unfit_to_show(page, faults):
    assert site_gallery.faults_of(page) == faults


def test_without_the_recordings_the_site_runs_no_example_that_would_download_them(tmp_path, monkeypatch):
    monkeypatch.setenv("MNE_DATA", str(tmp_path))
    monkeypatch.setenv("BCI_MTML_TEST_DATA", str(tmp_path))
    monkeypatch.setattr(site_gallery, "use_temporary_folders", lambda physionet: None)
    config = SimpleNamespace(sphinx_gallery_conf={})
    site_gallery.choose_examples(None, config)
    run = [
        path for path in site_gallery.EXAMPLES if re.search(config.sphinx_gallery_conf["filename_pattern"], str(path))
    ]
    assert [path.stem for path in run] == ["6_vectors_and_kernels"]
    assert len(config.examples_left_out) == len(site_gallery.EXAMPLES) - 1
