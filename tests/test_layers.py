"""The rules of docs/architecture.md that the imports can show."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import sparkjoins

ROOT = Path(sparkjoins.__file__).parent
LAYERS = [
    "errors",
    "missing",
    "kernels",
    "spark",
    "execution",
    "planning",
    "strategies",
    "operators",
    "inputs",
    "layouts",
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
    return LAYERS.index(module.partition(".")[0])


def test_kernels_import_no_spark():
    found = {
        it
        for name, tree in TREES.items()
        if layer(name) <= layer("kernels")
        for it in imports(ast.walk(tree))
    }
    assert "pickle" in found
    assert [name for name in found if name.startswith(("pyspark", "py4j"))] == []


def test_imports_point_one_way():
    upward = [
        (name, it)
        for name, tree in TREES.items()
        for it in own_modules(ast.walk(tree))
        if layer(it) > layer(name)
    ]
    assert upward == []
    graph = {name: own_modules(tree.body) for name, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(TREES)


def modules_with(is_wanted):
    return {name for name, tree in TREES.items() if any(map(is_wanted, ast.walk(tree)))}


def test_routers_ports_and_joins_are_assembled_in_one_module():
    assembled = {"Router", "Dealer", "InPlace", "Exchange", "Join"}
    makers = modules_with(
        lambda node: isinstance(node, ast.Call) and getattr(node.func, "id", "") in assembled
    )
    assert makers == {"planning.colocation"}


def test_only_the_spark_folder_touches_pysparks_private_names():
    private = ("_j", "_gateway", "_conf", "_prev_", "_bypass")
    users = modules_with(
        lambda node: (
            isinstance(node, ast.Attribute)
            and node.attr.startswith(private)
            and "join" not in node.attr
        )
    )
    assert users == {"spark.internals", "spark.graph"}
