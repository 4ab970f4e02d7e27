"""The Markdown files of the repository, and the code in them."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)

needs_docs = pytest.mark.skipif(not (ROOT / "docs").is_dir(), reason="docs/ is not beside tests/")


def for_each(argument, paths):
    return pytest.mark.parametrize(argument, paths, ids=[str(p.relative_to(ROOT)) for p in paths])


def run_blocks(page):
    """Runs a page's Python blocks in order, and returns the namespace that they share."""
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    blocks = [match for match in FENCE.finditer(text) if match[2] == "python"]
    assert len(blocks) == text.count("```python"), "A fence is malformed."
    for block in blocks:
        # Leading newlines make tracebacks give the line in the page.
        source = "\n" * text.count("\n", 0, block.start(3)) + textwrap.dedent(block[3])
        exec(compile(source, str(page), "exec"), names)
    return names
