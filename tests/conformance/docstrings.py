"""Reads the shapes that a docstring states."""

import inspect
import re

import tensorflow as tf

from tests.conformance.samples import size_of

_SHAPE = r"`\[([^`\]]*)\]`"


def section(function, title):
    found = re.search(rf"^{title}:\n((?:  .*\n?)+)", inspect.getdoc(function), re.MULTILINE)
    return found.group(1) if found else ""


def _shapes(text):
    return re.findall(_SHAPE, text) + [""] * bool(re.search("[Ss]calar", text))


def documented_inputs(function):
    """For each argument under `Args:`, the shapes that its entry names; "" is a scalar."""
    parts = re.split(r"^  \**(\w+):", section(function, "Args"), flags=re.MULTILINE)
    return {name: _shapes(text) for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def fits(documented, shape, sizes):
    tokens = documented.replace(",", " ").split()
    pattern = "".join(r"(\d+,)*" if t == "..." else f"{size_of(t, sizes)}," for t in tokens)
    return re.fullmatch(pattern, "".join(f"{size}," for size in shape))


def _named_leaves(result, name=None):
    if hasattr(result, "_fields"):
        for field, value in zip(result._fields, result, strict=True):
            yield from _named_leaves(value, field)
    else:
        yield from ((name, leaf) for leaf in tf.nest.flatten(result) if leaf is not None)


def assert_documented_outputs(case, result, sizes):
    """Under `Returns:`, a field's shape follows its name: "`loss` `[B]`", and `[]` for a scalar."""
    text = section(case.function, "Returns")
    for name, leaf in _named_leaves(result):
        stated = re.findall(rf"`{name}`\s+{_SHAPE}", text) if name else _shapes(text)
        assert any(fits(shape, leaf.shape, sizes) for shape in stated), (name, leaf.shape, stated)
