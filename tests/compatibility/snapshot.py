"""Describes the public interface and judges changes to it. As a program, records it."""

import argparse
import dataclasses
import importlib
import inspect
import json
import sys
from pathlib import Path

import tensorflow as tf

import rlops
from rlops._core.native import loader
from rlops.agents.training.config import AGENTS, agent_class
from rlops.cli import _COMMANDS
from tests.conformance.registry import PUBLIC

PATH = Path(__file__).with_name("snapshot.json")
SUBPACKAGES = ("rlops.agents", "rlops.envs", "rlops.inspection", "rlops.layers", "rlops.replay")


def signature(function):
    """What must stay as it is, and the optional keywords, which may grow in number."""
    names = {id(value): name for name, value in PUBLIC.items()} | {id(tf.nn.relu): "relu"}
    fixed, optional = [], []
    for p in inspect.signature(function).parameters.values():
        text = str(p.replace(annotation=p.empty, default=p.empty))
        if p.default is not p.empty:
            text += f"={names.get(id(p.default)) or repr(p.default)}"
        if p.kind is not p.KEYWORD_ONLY:
            fixed.append(text)
        elif p.default is p.empty:
            fixed.append(f"*, {text}")
        else:
            optional.append(text)
    return fixed, optional


def _members(name, value):
    if inspect.isfunction(value):
        yield name, signature(value)
    elif hasattr(value, "_fields"):
        defaults = value._field_defaults
        yield name, ([f"{k}={defaults[k]!r}" if k in defaults else k for k in value._fields], [])
    else:
        yield name, ([], [])
    ours = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("rlops")]
    for key in {key for base in ours for key in vars(base)} - set(getattr(value, "_fields", ())):
        if not key.startswith("_") or key in ("__init__", "__call__", "__len__"):
            member = getattr(value, key)
            yield f"{name}.{key}", signature(member) if inspect.isroutine(member) else ([], [])


def _names():
    yield from ((f"rlops.{name}", value) for name, value in PUBLIC.items())
    yield "rlops.compat.install_as_trfl", rlops.compat.install_as_trfl
    for module in map(importlib.import_module, SUBPACKAGES):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def _flags():
    for command, module in _COMMANDS.items():
        parser = argparse.ArgumentParser()
        module.add_arguments(parser)
        required = [a.dest for a in parser._actions if a.required]
        yield f"rlops {command}", (required, [])
        for action in parser._actions:
            facts = [type(action).__name__, f"nargs={action.nargs}", f"default={action.default}"]
            for flag in action.option_strings:
                yield f"rlops {command} {flag}", (facts, sorted(action.choices or ()))
    for agent in AGENTS:
        names = sorted(
            field.name for field in dataclasses.fields(agent_class(agent).settings_class)
        )
        yield f"rlops train --agent {agent} --set", ([], names)


def op_definitions():
    from tensorflow.python.framework import op_def_registry

    names = vars(loader.CPU.ops) if loader.CPU.ops else ()
    return {name: op_def_registry.get(name) for name in names if name.startswith("Rlops")}


def _ops():
    def text(kind, message):
        return f"{kind} {' '.join(str(message).split())}"

    for name, op in op_definitions().items():
        fixed, optional = [text("output", x) for x in op.output_arg], []
        for i, x in enumerate(op.input_arg):
            (optional if x.number_attr else fixed).append(text(f"input {i}", x))
        for x in op.attr:
            (optional if x.HasField("default_value") else fixed).append(text("attr", x))
        yield f"op {name}", (fixed, optional)


def describe():
    """For each public thing: the list that must stay as it is, and the list that may grow."""
    members = (member for name, value in _names() for member in _members(name, value))
    return {name: list(lists) for name, lists in sorted([*members, *_flags(), *_ops()])}


def breaches(old, new):
    """The changes that would break a program written for `old`."""
    for name, (fixed, optional) in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif new[name][0] != fixed:
            yield f"{name} had {fixed} and has {new[name][0]}"
        elif lost := [item for item in optional if item not in new[name][1]]:
            yield f"{name} has lost or changed {lost}"


def unrecorded(old, new):
    """What `new` has and `old` lacks, and so what nothing would keep from changing."""
    for name, (_, optional) in new.items():
        if name not in old:
            yield name
        elif added := [item for item in optional if item not in old[name][1]]:
            yield f"{name}: {added}"


def recorded():
    return json.loads(PATH.read_text("utf-8"))


def main():
    new = describe()
    if found := list(breaches(recorded() if PATH.exists() else {}, new)):
        sys.exit("These changes break released programs:\n" + "\n".join(found))
    lines = [f"{json.dumps(name)}: {json.dumps(lists)}" for name, lists in new.items()]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
