"""Set up `.venv` with the tested versions if need be, then run the demo, the tests, the checks or Sphinx.

python3 run.py demo | test | lint      Further words go to `bci-mtml evaluate` or to pytest.
python3 run.py test --quick            Leaves out the slow tests.
python3 run.py docs                    Builds the manual, with its gallery, into build/site/index.html.
python3 run.py docs -D plot_gallery=0  Does not run the gallery's examples.
python3 run.py lint+docs               Runs two tasks side by side.
"""

import hashlib
import os
import subprocess
import sys
import venv
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": [["bci-mtml", "evaluate", "demo", "--out", "out/demo"]],
    "test": [["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", "--no-loadscope-reorder"]],
    "lint": [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]],
    "docs": [["sphinx-build", "--fail-on-warning", "--fresh-env", "-q", "-d", "build/doctrees", "docs", "build/site"]],
}


def call(program: str, *words: str) -> None:
    if status := subprocess.call([str(SCRIPTS / program), *words], cwd=ROOT):
        sys.exit(status)


@contextmanager
def installed(target: str) -> "Iterator[None]":
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    done = SCRIPTS.parent / f"installed-{hashlib.sha256(recipe + target.encode()).hexdigest()[:12]}"
    if done.exists():
        yield
        return
    print("Installing into .venv; the first time takes a minute or two.", flush=True)
    if not any(SCRIPTS.glob("pip*")):
        venv.create(SCRIPTS.parent, with_pip=True, upgrade_deps=True)
    call("python", "-m", "pip", "install", "-q", "--no-compile", "-c", "constraints.txt", "--editable", target)
    done.touch()
    # pip would compile on one core, and the libraries' tests too. The task need not wait for this, because
    # a file that is not yet compiled, or that fails here, is compiled on import.
    compiler = [SCRIPTS / "python", "-m", "compileall", "-qq", "-j0", "-x", r"\Wtests\W", "."]
    with subprocess.Popen(compiler, cwd=SCRIPTS.parent):
        yield


def run(task: str, words: "list[str]") -> None:
    for command in TASKS[task]:
        call(*command, *words)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (any Python may start this file)
        sys.exit("bci-mtml needs Python 3.11 or later.")
    names, *words = sys.argv[1:] or [""]
    tasks = names.split("+")
    if not set(tasks) <= set(TASKS):
        sys.exit(__doc__)
    with installed("." if tasks == ["demo"] else ".[test]"), ThreadPoolExecutor() as threads:
        for running in [threads.submit(run, task, words) for task in tasks]:
            running.result()


if __name__ == "__main__":
    main()
