"""The docs' links lead somewhere, and their code runs."""

import contextlib
import os
import re
import subprocess

import pytest
import torch

from devtool.shell import BUILD, RNNC, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
# These use the files that the tutorial leaves.
GUIDES = ("cells", "scan", "linear-attention", "training", "serving", "embedding", "gpu", "speed")
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def shell(script):
    # `tools/dev test` would start this test again, so the page's `tools/dev` only checks its arguments.
    script = re.sub(r"^tools/dev ([^#\n]*)", lambda call: f"{ROOT}/tools/dev {call[1]} --help ", script, flags=re.M)
    environment = {**os.environ, "PATH": f"{RNNC.parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout


def follow(page, folder):
    """Does as a reader would. A cell or a C file is named in its first line, and text is from the last command."""
    session, printed = {}, ""
    blocks = BLOCK.findall((ROOT / page).read_text("utf-8"))
    assert blocks
    torch.manual_seed(0)
    with contextlib.chdir(folder):
        for language, code in blocks:
            match language:
                case "python":
                    exec(compile(code, f"a block of {page}", "exec"), session)
                case "sh":
                    printed = shell(code)
                case "rnn" | "c":
                    (folder / code.split()[1]).write_text(code, "utf-8")
                case "text":
                    assert code in printed
                case _:
                    pytest.fail(f"{page} has a block that cannot be run:\n{code}")


def test_the_readme(tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    follow("README.md", tmp_path)
    assert {"model.cu", "lstm.o", "lstm.h"} <= {file.name for file in tmp_path.iterdir()}


@pytest.fixture(scope="module")
def after_the_tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    follow("docs/tutorial.md", folder)
    return folder


def test_the_tutorial(after_the_tutorial):
    assert len((after_the_tutorial / "estimates.txt").read_text().split()) == 60


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide(guide, after_the_tutorial):
    follow(f"docs/guides/{guide}.md", after_the_tutorial)
