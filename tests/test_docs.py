"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

# An example that needs a GPU or a cluster follows this comment, and is only compiled here.
NOT_RUN = "<!-- not run"


def examples(page):
    pattern = r"^(.*)\n+```python\n((?:.*\n)*?)```"
    return re.findall(pattern, page.read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    for _, code in examples(page):
        compile(code, page.name, "exec")
    program = "\n".join(code for above, code in examples(page) if not above.startswith(NOT_RUN))
    if "import torch" in program:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    assert python(f"{program}\nprint('the end')").endswith("the end")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_of_the_project(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [("convolve1d", "(predicted)"), ("distances", "needs a workspace_limit of at least")],
)
def test_an_example_of_an_own_operator_runs_without_a_rejection(name, expected):
    command = [sys.executable, "-Werror::UserWarning", ROOT / "examples" / f"{name}.py"]
    assert expected in subprocess.check_output(command, text=True)
