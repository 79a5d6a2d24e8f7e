"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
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


def test_the_three_jobs_agree_with_their_references_and_print_their_rules(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "three_jobs.py"))
    for job, (operator, by_hand) in example["JOBS"].items():
        for arguments in example["calls"](job, 4):
            operator.verify(*arguments)
            np.testing.assert_allclose(by_hand(*arguments), operator(*arguments), atol=1e-9)
    example["main"](3)
    assert capsys.readouterr().out.count("learning included") == 3
