"""Once released, every line of public_surface.txt must keep working. Add to it with care.

To write it anew: python -m tests.test_public_surface > tests/public_surface.txt
"""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

import steadfit
from steadfit import cli

ROOT = Path(__file__).parents[1]
FOUND = pkgutil.iter_modules(steadfit.__path__, "steadfit.")
PACKAGES = ["steadfit", *(package.name for package in FOUND if package.ispkg)]


def exported(package):
    module = import_module(package)
    return {name: getattr(module, name) for name in sorted(getattr(module, "__all__", []))}


def parameters(function):
    """Names, order and kinds; `=` marks a default, whose value may still be tuned."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("=0", "=")


def members(kind):
    """Methods and properties, but not a framework's hooks. Fields show as parameters."""
    own, hooks = {}, set()
    for base in kind.__mro__:
        (own if base.__module__.startswith("steadfit") else hooks).update(vars(base))
    for name, value in sorted(own.items()):
        if name.startswith("_") or name in hooks - {"forward", "score", "step"}:
            continue
        if isinstance(value, property):
            yield name
        elif inspect.isfunction(value) or isinstance(value, classmethod):
            yield name + parameters(getattr(kind, name))


def python_surface():
    seen = {}
    for package in PACKAGES:
        for name, value in exported(package).items():
            path = f"{package}.{name}"
            if value in seen:
                yield f"{path} is {seen[value]}"
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield f"{path} < {value.__base__.__name__}"
            else:
                yield path + parameters(value)
                if inspect.isclass(value):
                    yield from (f"  .{line}" for line in members(value))
            seen.setdefault(value, path)


def flags():
    app = cli._app()
    for command in (name for name in app if not name.startswith("-")):
        arguments = app[command].assemble_argument_collection(
            default_parameter=app.default_parameter
        )
        yield command, [name for each in arguments if each.show for name in each.names]


def surface():
    return [*python_surface(), *(f"steadfit {name} {' '.join(own)}" for name, own in flags())]


def test_the_names_parameters_and_flags_are_exactly_these():
    assert surface() == (ROOT / "tests/public_surface.txt").read_text().splitlines()


@pytest.mark.parametrize("package", PACKAGES)
def test_every_name_has_a_docstring(package):
    assert [name for name, value in exported(package).items() if not value.__doc__] == []


def test_the_reference_lists_exactly_the_public_names():
    listed = set()
    for section in (ROOT / "docs/api.md").read_text().split("\n## ")[1:]:
        heading, _, text = section.partition("\n")
        first_cells = " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))
        listed |= {(heading.strip("`"), name) for name in re.findall(r"`(\w+)`", first_cells)}
    assert listed == {(package, name) for package in PACKAGES for name in exported(package)}


def test_the_manual_names_every_flag():
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("command-line.md", "data.md"))
    named = set(re.findall(r"--[a-z-]+", pages))
    assert {flag for _, own in flags() for flag in own if flag.startswith("--")} <= named


if __name__ == "__main__":
    print("\n".join(surface()))
