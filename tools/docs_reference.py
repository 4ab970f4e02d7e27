"""MkDocs hook: makes the API reference from what the package exports, and links names to it."""

import ast
import collections
import functools
import importlib
import inspect
import logging
import re
from typing import NamedTuple

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from mkdocs.utils import get_relative_url

_LOG = logging.getLogger("mkdocs.hooks.reference")
_SUBPACKAGES = ("rlops.layers", "rlops.replay", "rlops.envs", "rlops.agents", "rlops.inspection")
_INDEX = "reference/index.md"
# Links, headings and code blocks match first, so that the names inside them are left alone.
_NAME = re.compile(r"<(a|h\d|pre)\b.*?</\1>|<code>(?:rlops[.\w]*\.)?(\w+)</code>", re.DOTALL)


class Family(NamedTuple):
    """One page: a module, and for each of its public names the path at which it is defined."""

    module: str
    paths: dict[str, str]

    @property
    def title(self) -> str:
        return self.module if self.module in (*_SUBPACKAGES, "rlops.compat") else self.page

    @property
    def page(self) -> str:
        return self.module.removeprefix("rlops.")


def _family(module: str, names: list[str]) -> Family:
    values = {name: getattr(importlib.import_module(module), name) for name in names}
    paths = {}
    # What one calls comes first, and then what it returns or raises.
    for name in sorted(names, key=lambda name: (_is_record(values[name]), name.lower())):
        # A constant, or a second name for a function, is described where it is assigned.
        defined = getattr(values[name], "__name__", None) == name
        if defined and module in _SUBPACKAGES:  # Two of them may export the same class.
            defined = not values[name].__module__.startswith(tuple({*_SUBPACKAGES} - {module}))
        paths[name] = f"{values[name].__module__ if defined else module}.{name}"
    return Family(module, paths)


def _is_record(value: object) -> bool:
    return hasattr(value, "_fields") or (inspect.isclass(value) and issubclass(value, Exception))


@functools.cache
def families() -> list[Family]:
    """Every public name once: by the module that `rlops` takes it from, then by subpackage."""
    rlops = importlib.import_module("rlops")
    exports: dict[str, list[str]] = collections.defaultdict(list)
    for node in ast.parse(inspect.getsource(rlops)).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            module = "rlops" if node.module.startswith("rlops._core") else node.module
            exports[module] += [alias.name for alias in node.names if alias.name in rlops.__all__]
    # The subjects' folders come first, and then trfl's modules.
    modules = sorted(exports, key=lambda module: (-module.count("."), module))
    found = [_family(module, exports[module]) for module in modules]
    found.append(_family("rlops.compat", ["install_as_trfl"]))
    return found + [_family(name, importlib.import_module(name).__all__) for name in _SUBPACKAGES]


def _docstring(family: Family) -> str:
    return inspect.getdoc(importlib.import_module(family.module)) or ""


def _index() -> str:
    lines = [
        "# All names",
        "",
        "Write `rlops.<name>`, unless the name's page has a longer prefix in its title.",
        "",
        "| Module | Names |",
        "|---|---|",
    ]
    for family in families():
        summary = _docstring(family).partition("\n")[0]
        names = ", ".join(f"`{name}`" for name in family.paths)
        lines.append(f"| [{family.title}]({family.page}.md) | {summary}<br>{names} |")
    return "\n".join(lines)


def _page(family: Family) -> str:
    entries = [f"::: {path}" for path in family.paths.values()]
    return "\n\n".join([f"# {family.title}", _docstring(family), *entries])


def on_config(config: MkDocsConfig) -> None:
    pages = [{family.title: f"reference/{family.page}.md"} for family in families()]
    config.nav = [*(config.nav or []), {"API reference": [_INDEX, *pages]}]


def on_files(files: Files, *, config: MkDocsConfig) -> None:
    files.append(File.generated(config, _INDEX, content=_index()))
    for family in families():
        files.append(File.generated(config, f"reference/{family.page}.md", content=_page(family)))


def on_page_content(content: str, *, page: Page, files: Files, **_: object) -> str:
    """Checks that a reference page shows all of its names, and links each name in code type."""
    targets = {}
    for family in families():
        file = files.src_uris[f"reference/{family.page}.md"]
        for name, path in family.paths.items():
            targets[name] = f"{get_relative_url(file.url, page.url)}#{path}"
            if file is page.file and f'id="{path}"' not in content:
                _LOG.warning("%s: %s was not rendered", file.src_uri, name)

    def link(match: re.Match[str]) -> str:
        return f'<a href="{targets[match[2]]}">{match[0]}</a>' if match[2] in targets else match[0]

    return _NAME.sub(link, content)
