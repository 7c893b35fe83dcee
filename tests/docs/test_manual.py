"""The manual's snippets run, its links resolve, and its tables are current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import function_table
import pytest
import snippets
import yaml
from snippets import PAGES, ROOT, blocks

from codegen import SpecError
from codegen.formula.calls import FUNCTIONS
from codegen.pipeline import plan_file
from codegen.spec import read_text

BLOCKS = [block for page in PAGES for block in blocks(page)]


def run(page, folder, *options):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, snippets.__file__, page, *options],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )


def page_runs():
    for page in PAGES:
        are_full = {"full" in block.words for block in blocks(page) if block.runs}
        if False in are_full:
            yield pytest.param(page, [], id=page.name)
        if True in are_full:
            name = f"{page.name} in full"
            yield pytest.param(page, ["--full"], id=name, marks=pytest.mark.full)


@pytest.mark.parametrize(("page", "options"), list(page_runs()))
def test_a_pages_snippets_run(page, options, tmp_path):
    done = run(page, tmp_path, *options)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "```python\n1 / 0\n```\n",
        "```sh\nfalse\ntrue\n```\n",
        "```sh fails\ntrue\n```\n",
        "```sh\necho a\n```\n```text output\nb\n```\n",
    ],
)
def test_a_wrong_snippet_is_caught(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    done = run(tmp_path / "page.md", tmp_path)
    assert done.returncode == 1 and "page.md:" in done.stderr


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.place)
def test_a_block_is_well_formed(block, tmp_path):
    assert block.language in snippets.LANGUAGES
    assert set(block.words) <= set(snippets.WORDS)
    assert block.words.get("skip") != "", "say why it cannot run"
    if block.language == "text":
        is_command = re.match(r"(opmill|python3?|pip|pytest) ", block.code)
        assert (
            not is_command
        ), "mark it `sh`; snippets.py lists the words that may follow"
    elif block.language == "python":
        compile(block.code, block.place, "exec")
    elif block.language == "sh":
        subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
    elif block.language == "yaml" and "func:" not in block.code:
        assert yaml.safe_load(block.code)
    elif block.language == "yaml":
        for source in re.findall(r"\w+\.(?:cpp|cu)\b", block.code):
            (tmp_path / source).touch()
        file = read_text(block.code, block.place, tmp_path)
        if "fails" in block.words:
            with pytest.raises(SpecError):
                plan_file(file)
        else:
            assert plan_file(file)


def prose(page):
    return snippets.FENCE.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", t).lower().replace(" ", "-") for t in titles}


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return [link for link in re.findall(r"\]\((\S+?)\)", text) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    pages = {f"docs/{page.name}" for page in PAGES[1:]}
    assert pages - set(links(PAGES[0])) == set()


def test_the_table_of_functions_is_current():
    is_current = function_table.PAGE.read_text() == function_table.updated_page()
    assert is_current, "run python tests/docs/function_table.py"


def test_the_reference_names_every_other_function():
    text = (ROOT / "docs" / "formulas.md").read_text()
    text += function_table.PAGE.read_text()
    assert [name for name in FUNCTIONS if not re.search(rf"`{name}[(`]", text)] == []
