"""The code in the manual and the examples runs."""

import runpy
import sys

import pytest

from tests.docs.pages import PAGES, ROOT, for_each, needs_docs, run_blocks

pytestmark = needs_docs

# tests/unit/test_autoreset.py runs the first page, and checks what its rollouts give.
# tests/agents/test_own_agent_page.py runs the second, and also kills and resumes its script.
RUN_ELSEWHERE = {ROOT / "docs/episodes.md", ROOT / "docs/own_agents.md"}
WITH_CODE = [p for p in PAGES if p not in RUN_ELSEWHERE and "```python" in p.read_text("utf-8")]
TRAINING = ("actors", "agents", "deploying", "environments", "logged_data", "tensor_envs")

# It needs KerasHub, which cannot be installed beside the Keras of the other tests.
LANGUAGE_MODEL = ROOT / "examples/grpo_language_model.py"
# These train for minutes, and check what they learned.
LONG = "alphazero_tic_tac_toe bit_flipping dqn mpo_pendulum muzero_cartpole offline_pendulum"
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=pytest.mark.slow if path.stem in LONG.split() else ())
    for path in sorted(set(ROOT.glob("examples/*.py")) - {LANGUAGE_MODEL})
]


@pytest.fixture(autouse=True)
def in_a_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@for_each("page", [page for page in WITH_CODE if page.stem not in TRAINING])
def test_page(page):
    run_blocks(page)


@pytest.mark.deep
@for_each("page", [page for page in WITH_CODE if page.stem in TRAINING])
def test_page_that_trains(page):
    run_blocks(page)


@pytest.mark.deep
@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example, monkeypatch):
    """As `python examples/NAME.py`, but in this process, to save importing TensorFlow again."""
    monkeypatch.setattr(sys, "argv", [str(example)])
    monkeypatch.syspath_prepend(example.parent)
    try:
        runpy.run_path(str(example), run_name="__main__")
    except SystemExit as stop:
        assert not stop.code


def test_blocks_share_names_and_a_failure_gives_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```sh\nls -l\n```\n- Item\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as raised:
        run_blocks(page)
    assert raised.traceback[-1].lineno + 1 == 9
