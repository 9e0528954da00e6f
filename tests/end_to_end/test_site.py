"""Builds the manual's site from a copy of the repository."""

import importlib
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import tfwave
from tests.doc_examples import ROOT


def copy_sources(directory):
    for name in ("docs", "scripts", "tfwave"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("*.npz", "__pycache__"))
    for path in (*ROOT.glob("*.md"), ROOT / "LICENSE", ROOT / "zensical.toml"):
        shutil.copy(path, directory)


def build_site(directory):
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    copy_sources(directory)
    process = build_site(directory)
    assert process.returncode == 0, process.stdout
    # Strict mode does not fail on a docstring that disagrees with its signature.
    assert "griffe:" not in process.stdout
    return directory / "build" / "site"


@pytest.mark.slow
def test_reference_documents_every_public_name(site_directory):
    stub = (ROOT / "tfwave" / "__init__.pyi").read_text()
    packages = ["tfwave", *(f"tfwave.{name}" for name in re.findall(r"^from \. import (\w+)", stub, re.M))]
    expected = {
        f"{package}.{name}"
        for package in packages
        for name in getattr(importlib.import_module(package), "__all__", ())
    }
    assert {f"tfwave.{name}" for name in tfwave.__all__} | {"tfwave.serving.Server"} < expected
    pages = "".join(path.read_text("utf-8") for path in site_directory.glob("docs/api/*.html"))
    assert expected - set(re.findall(r'<h2 id="([\w.]+)"', pages)) == set()


@pytest.mark.slow
def test_links_stay_inside_site(site_directory):
    """Strict mode checks links to pages and images, but not those to other files of the repository."""
    missing = [
        (page.name, target)
        for page in site_directory.rglob("*.html")
        for target in map(urlsplit, set(re.findall(r'<a [^>]*href="([^"]+)"', page.read_text("utf-8"))))
        if page.name != "404.html" and not target.scheme and not (page.parent / target.path).exists()
    ]
    assert missing == []


@pytest.mark.slow
def test_navigation_lists_every_page(site_directory):
    home = (site_directory / "index.html").read_text("utf-8").partition("<article")[0]
    pages = [path.relative_to(ROOT).with_suffix(".html").as_posix() for path in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f'{page}"' not in home] == []


@pytest.mark.slow
def test_strict_build_rejects_broken_references(tmp_path):
    copy_sources(tmp_path)
    references = {
        "[page](missing.md)": "page does not exist",
        "[anchor](formats.md#missing)": "anchor does not exist",
        "![image](images/missing.png)": "image does not exist",
        "[name][tfwave.missing]": "unresolved autoref",
    }
    (tmp_path / "docs" / "broken.md").write_text("\n\n".join(references))
    process = build_site(tmp_path)
    assert process.returncode != 0
    assert [message for message in references.values() if message not in process.stdout] == []
