"""public_api.txt is a promise: add lines to it, and never change or remove one. `python -m` this file prints it."""

import dataclasses
import enum
import importlib
import inspect
import re
import typing
from pathlib import Path

import pytest
import typer

from snugfit import Device
from snugfit.cli.app import app

MODULES = ("snugfit", "snugfit.export", "snugfit.runtime", "snugfit.solver")
PROMISED = Path(__file__).with_name("public_api.txt")


def parameters(name, function):
    """A line for each, so that a new optional one only adds a line."""
    yield f"{name}()"
    found = (p for p in inspect.signature(function).parameters.values() if p.name != "self" and p.name[0] != "_")
    for position, parameter in enumerate(found):
        how = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        yield f"{name}({parameter.name}) {how}{', required' * (parameter.default is parameter.empty)}"


def fields(name, kind, within=()):
    """Those of nested results too, since they appear in JSON."""
    for inner in typing.get_args(kind):
        yield from fields(name, inner, within)
    if isinstance(kind, enum.EnumMeta):
        yield from (f"{name} may be {member.value}" for member in kind)
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind not in within:
        hints = typing.get_type_hints(kind)
        for field in (field for field in dataclasses.fields(kind) if field.name[0] != "_"):
            yield f"{name}.{field.name}"
            yield from fields(f"{name}.{field.name}", hints[field.name], (*within, kind, Device))
        for attribute, member in vars(kind).items():
            if isinstance(member, property) and (member.__doc__ or "").startswith("Deprecated"):
                yield f"{name}.{attribute}"
                yield from fields(f"{name}.{attribute}", typing.get_type_hints(member.fget)["return"], (*within, kind))


def python_surface(module):
    for short in module.__all__:
        name, item = f"{module.__name__}.{short}", getattr(module, short)
        if inspect.isfunction(item):
            yield from parameters(name, item)
            continue
        yield name
        yield from fields(name, item)
        for base in (base for base in item.__mro__ if base.__module__.startswith("snugfit")):
            for attribute, member in vars(base).items():
                if attribute[0] != "_" and inspect.isfunction(member):
                    yield from parameters(f"{name}.{attribute}", member)
                elif attribute[0] != "_":
                    yield f"{name}.{attribute}"


def options():
    for verb, command in typer.main.get_command(app).commands.items():
        yield from (f"snugfit {verb} {flag}" for p in command.params for flag in p.opts if flag.startswith("-"))


def surface():
    return sorted({*options(), *(line for name in MODULES for line in python_surface(importlib.import_module(name)))})


def test_nothing_that_was_promised_is_gone_and_nothing_is_public_by_accident():
    assert surface() == PROMISED.read_text().splitlines()


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("released/*.txt")), ids=lambda path: path.stem)
def test_every_line_that_a_release_promised_is_still_true(release):
    """These lists are frozen. A release adds its own, and none is ever edited."""
    assert set(release.read_text().splitlines()) - set(surface()) == set()


def test_the_manual_names_every_option():
    manual = "".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/*.md"))
    assert [line for line in options() if not re.search(rf"{line.split()[-1]}\b", manual)] == []


if __name__ == "__main__":
    print(*surface(), sep="\n")
