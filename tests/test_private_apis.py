"""Every private or patched name of another package that nbdag uses still resolves.

The names are derived from the package, so the list cannot fall behind:

- private imports, and private attributes reached from an imported name, are found in the syntax tree;
- patched functions are the registered event targets;
- any other use is declared beside it, as `# private API: module:Class._name, module:{_a,_b}`. A class
  followed by `()` means an attribute of its instances, which the source of the class must mention.
"""

import ast
import inspect
import re
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name

import pytest

import nbdag
from nbdag.core.registry import BUILT_IN_DIRECTORY, failed_integrations
from nbdag.observe.extension_points import EVENT_TARGETS
from nbdag.observe.instrumentation import STDLIB_TARGETS_BY_EVENT

SOURCE_PATHS = sorted(Path(nbdag.__file__).parent.rglob("*.py"))
DECLARATION_PATTERN = re.compile(r"# private API: (.+)")
REFERENCE_PATTERN = re.compile(r"([\w.]+:[\w.()]*)(?:\{([^}]+)\})?")
NAMED_TUPLE_MEMBERS = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
SEPARATELY_INSTALLED_PACKAGES = {"airflow"}


def is_private(dotted_name):
    return any(
        name.startswith("_") and not name.startswith("__") and name not in NAMED_TUPLE_MEMBERS
        for name in dotted_name.split(".")
    )


def list_declared_references(source):
    return [
        prefix + suffix.strip()
        for declaration in DECLARATION_PATTERN.findall(source)
        for prefix, suffixes in REFERENCE_PATTERN.findall(declaration)
        for suffix in suffixes.split(",")
    ]


def get_dotted_name(node):
    """Return the dotted name that `node` evaluates, including through `vars(module)["name"]`, or None."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) | ast.Subscript(
            ast.Call(ast.Name("vars"), [owner]), ast.Constant(name)
        ):
            owner_name = get_dotted_name(owner)
            return owner_name and f"{owner_name}.{name}"
    return None


def list_static_references(source):
    nodes = list(ast.walk(ast.parse(source)))
    targets_by_alias = {}
    references = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                targets_by_alias[alias.asname or package] = alias.name if alias.asname else package
                references.add(alias.name)
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module != "_typeshed":
            for alias in node.names:
                targets_by_alias[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                references.add(f"{node.module}.{alias.name}")
    for dotted_name in filter(None, map(get_dotted_name, nodes)):
        alias, _, attributes = dotted_name.partition(".")
        if alias in targets_by_alias and is_private(attributes):
            references.add(f"{targets_by_alias[alias]}.{attributes}")
    return [name for name in references if is_private(name) and not name.startswith("nbdag.")]


def collect_references():
    sources = [path.read_text() for path in SOURCE_PATHS]
    references = {
        reference
        for source in sources
        for reference in [*list_declared_references(source), *list_static_references(source)]
    }
    return sorted(
        name for name in references if re.split("[.:]", name)[0] not in SEPARATELY_INSTALLED_PACKAGES
    )


def can_resolve(reference):
    owner_name, _, instance_attribute = reference.partition("().")
    try:
        owner = resolve_name(owner_name.removesuffix(":"))
    except AttributeError, ImportError:
        return False
    if not instance_attribute or hasattr(owner, instance_attribute):
        return True
    if any(instance_attribute in vars(base).get("__static_attributes__", ()) for base in owner.__mro__):
        return True
    pattern = re.compile(rf"\b{re.escape(instance_attribute)}\b")
    python_bases = [base for base in owner.__mro__ if "__firstlineno__" in vars(base)]
    return any(pattern.search(inspect.getsource(base)) for base in python_bases)


@pytest.mark.parametrize("reference", collect_references())
def test_private_name_resolves(reference):
    if (package := re.split("[.:]", reference)[0]) in ("accelerate", "torch", "transformers"):
        pytest.importorskip(package)
    assert can_resolve(reference)


def test_patched_function_resolves():
    for path in Path(BUILT_IN_DIRECTORY).glob("*/observation.py"):
        if path.parent.name != "torch" or find_spec("torch"):
            import_module(path.parent.name)
    targets = [*EVENT_TARGETS.get_entries()]
    targets += [target for event_targets in STDLIB_TARGETS_BY_EVENT.values() for target in event_targets]
    references = [
        f"{target.module_name}:{target.class_name}.{target.function_name}".replace(":.", ":")
        for target in targets
    ]
    assert "pathlib._os:PathInfo.exists" in references
    assert [reference for reference in references if not can_resolve(reference)] == []
    assert failed_integrations == {}


def test_every_foreign_private_attribute_is_declared():
    sources = {path: path.read_text() for path in SOURCE_PATHS}
    nodes_by_path = {path: list(ast.walk(ast.parse(source))) for path, source in sources.items()}
    own_names = set()
    for node in chain.from_iterable(nodes_by_path.values()):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.Attribute(ast.Name("self"), name):
                own_names.add(name)
    undeclared = []
    for path, source in sources.items():
        references = [*list_declared_references(source), *list_static_references(source)]
        known_names = own_names.union(re.findall(r"\w+", " ".join(references)))
        undeclared += [
            f"{path}:{node.lineno}: {node.attr}"
            for node in nodes_by_path[path]
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
            if is_private(node.attr) and node.attr not in known_names
        ]
    assert undeclared == []


def test_collected_references_include_each_form_of_use():
    expected = {
        "dis:_intrinsic_1_descs",
        "typing._TypedDict",
        "dataclasses._EMPTY_METADATA",
        "_signal:signal",
    }
    assert expected <= set(collect_references())


@pytest.mark.parametrize("reference", ["_missing", "dis:_missing", "zipfile:ZipFile()._missing"])
def test_missing_name_does_not_resolve(reference):
    assert not can_resolve(reference)
