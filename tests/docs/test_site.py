"""The hooks of the site. `make docs` builds the whole of it."""

import importlib
import inspect

import pytest

import rlops
from tests.docs.pages import ROOT, needs_docs

pytestmark = needs_docs
pytest.importorskip("mkdocs", reason="needs MkDocs")


def build(directory, markdown):
    """Builds one page with the site's own Markdown extensions and equation hook."""
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    (directory / "docs").mkdir()
    (directory / "docs/index.md").write_text(markdown)
    config = load_config(
        str(ROOT / "mkdocs.yml"),
        docs_dir=str(directory / "docs"),
        site_dir=str(directory / "site"),
        nav=["index.md"],
        plugins=[],
        hooks=["tools/docs_equations.py"],
        theme="readthedocs",
    )
    build(config)
    return (directory / "site/index.html").read_text("utf-8")


def test_equations_become_mathml(tmp_path):
    page = build(tmp_path, "Let $a < b$, in `$HOME`.\n\n$$\\frac{a}{b}$$\n")
    assert "<math><mi>a</mi><mo>&lt;</mo><mi>b</mi></math>" in page
    assert '<math display="block"><mfrac><mi>a</mi><mi>b</mi></mfrac></math>' in page


@pytest.mark.parametrize("markdown", [r"$$\frca12$$", r"$$\frac{a}{b$$", "Let $x^$.", "$$x"])
def test_a_bad_equation_fails_the_build(tmp_path, markdown, caplog):
    from mkdocs.exceptions import Abort

    with pytest.raises(Abort):
        build(tmp_path, markdown)
    assert "equation" in caplog.text


def test_the_reference_has_every_public_name_once():
    from tools.docs_reference import families

    public = [n for n, v in vars(rlops).items() if n[0] != "_" and not inspect.ismodule(v)]
    public += [n for n, v in vars(rlops.compat).items() if n[0] != "_" and inspect.isfunction(v)]
    for package in ("layers", "replay", "envs", "agents", "inspection"):
        public += importlib.import_module(f"rlops.{package}").__all__
    assert sorted(name for family in families() for name in family.paths) == sorted(public)
