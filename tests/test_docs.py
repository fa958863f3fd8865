"""That the manual's links lead somewhere, and that its commands and names are today's."""

import ast
import re
import tomllib

import pytest

from helpers import ROOT
from opfuzz._cli import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link)] == []


@each_page
def test_every_command_has_the_options_that_it_is_shown_with(page):
    unknown = []
    for name, rest in re.findall(r"\bopfuzz ([a-z]+) ([^`\n#|]*)", page.read_text()):
        if name in cli.list_commands(None):
            known = {flag for one in cli.get_command(None, name).params for flag in one.opts}
            shown = re.findall(r"(?<!\S)--[a-z-]+", rest.partition(" -- ")[0])
            unknown += [f"{name} {flag}" for flag in shown if flag not in known]
    assert unknown == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_install_page_names_this_version_and_the_torch_of_the_makefile():
    page = (ROOT / "docs" / "install.md").read_text()
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert set(re.findall(r"opfuzz-([\d.]+)-", page)) == {version}
    installer = ast.parse((ROOT / "native" / "cudasim" / "install_torch.py").read_text())
    texts = [str(node.value) for node in ast.walk(installer) if isinstance(node, ast.Constant)]
    builds = {"=".join(text.replace("==", "").split()) for text in texts if "torch ==" in text}
    assert set(re.findall(r"\w+torch=\S+", page)) == builds
