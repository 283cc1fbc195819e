"""Runs the docstrings' examples, the manual's Python blocks and the notebooks."""

import doctest
import re
from pathlib import Path

import keras
import nbclient
import nbformat
import numpy as np
import pytest

import tf_gridmix as gm

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def _change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", sorted(gm._EXPORT_MODULES))
def test_each_public_name_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(
        getattr(gm, name).__doc__, {"gm": gm, "np": np, "keras": keras}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", sorted(gm._EXPORT_MODULES))
def test_each_public_name_is_in_the_api_reference_with_its_sections(name):
    exported = getattr(gm, name)
    assert f":: tf_gridmix.{name}\n" in (ROOT / "docs" / "api.md").read_text("utf-8")
    assert "Args:" in exported.__doc__
    assert isinstance(exported, type) or "Returns:" in exported.__doc__


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_manuals_examples_run(page):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        exec(compile(block, page.name, "exec"), namespace)
    assert namespace["gm"] is gm


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run_and_are_saved_with_their_pictures(path):
    notebook = nbformat.read(path, 4)
    assert "image/png" in nbformat.writes(notebook)
    nbclient.execute(notebook, timeout=600)
    assert "image/png" in nbformat.writes(notebook)
