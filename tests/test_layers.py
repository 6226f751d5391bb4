"""The rules of docs/architecture.md that the imports can show."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import sparkjoins

ROOT = Path(sparkjoins.__file__).parent
LAYERS = [
    "errors",
    "missing",
    "kernels",
    "planning",
    "strategies",
    "operators",
    "spark",
    "execution",
    "api",
    "dropin",
]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.rglob("*.py")
    if not path.name.startswith("__")
}


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_modules(nodes):
    names = [
        it.removeprefix("sparkjoins.") for it in imports(nodes) if it.startswith("sparkjoins.")
    ]
    return {name if name in TREES else name.rpartition(".")[0] for name in names}


def layer(module):
    package = module.partition(".")[0]
    return LAYERS.index("api" if package in ("layouts", "dataframes", "reporting") else package)


def test_kernels_and_planning_import_no_spark():
    found = {
        it
        for name, tree in TREES.items()
        if layer(name) <= layer("operators")
        for it in imports(ast.walk(tree))
    }
    assert "pickle" in found
    assert [name for name in found if name.startswith(("pyspark", "py4j"))] == []


def test_imports_point_one_way_and_form_no_cycle():
    upward = [
        (name, it)
        for name, tree in TREES.items()
        for it in own_modules(ast.walk(tree))
        if layer(it) > layer(name)
    ]
    assert upward == []
    graph = {name: own_modules(ast.walk(tree)) for name, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) == {*TREES, "api.overloads"}


def modules_with(is_wanted):
    return {name for name, tree in TREES.items() if any(map(is_wanted, ast.walk(tree)))}


def test_exchanges_are_inserted_in_one_module():
    assembled = {
        "KeyRouter",
        "KeylessRouter",
        "LocalInput",
        "ShuffledInput",
        "BroadcastInput",
        "KeyedOperator",
    }
    makers = modules_with(
        lambda node: isinstance(node, ast.Call) and getattr(node.func, "id", "") in assembled
    )
    assert makers == {"planning.distribution"}


NOT_SPARKS = {"_replace", "_asdict", "_slotnames", "_field_type"}


def is_own_field(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"


def test_only_the_spark_folder_touches_pysparks_private_names():
    ours = {
        name
        for tree in TREES.values()
        for node in ast.walk(tree)
        for name in [getattr(node, "name", None), is_own_field(node) and node.attr]
    }
    users = modules_with(
        lambda node: (
            isinstance(node, ast.Attribute)
            and re.fullmatch("_[a-z].*", node.attr)
            and node.attr not in ours | NOT_SPARKS
        )
    )
    assert "spark.internals" in users
    assert [name for name in users if not name.startswith("spark.")] == []
