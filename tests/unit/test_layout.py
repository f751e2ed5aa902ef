"""The layers of docs/architecture.md stay apart."""

import ast
import graphlib

from tests.support import ROOT

LAYERS = [
    {"errors", "_terminal", "_form", "_mypyc", "_pickling"},
    {"_locking"},
    {"_cache"},
    {"_agents"},
    {""},
    {"ovn"},
    {"neutron", "prometheus"},
    {"cli"},
    {"__main__"},
]


def modules(package):
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text(encoding="utf-8")
        )
        for path in (ROOT / package).rglob("*.py")
    }


def imports(package):
    """For each module, those of ours that it imports: at its top, in a function, or for typing."""
    trees = modules(package)
    graph = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                wanted = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {each if each in trees else node.module for each in wanted}
    return {name: found & trees.keys() for name, found in graph.items()}


def layer(module):
    part = [*module.split("."), ""][1]
    (height,) = (height for height, parts in enumerate(LAYERS) if part in parts)
    return height


def test_imports_point_down():
    graph = imports("rwcache")
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []


def test_there_is_no_circle():
    for package in ("rwcache", "benchmarks"):
        assert len(list(graphlib.TopologicalSorter(imports(package)).static_order())) > 10


def test_the_top_has_few_modules():
    assert len(list(ROOT.glob("rwcache/*.py"))) <= 8


def test_private_attributes_stay_in_their_file():
    def defined(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name
            elif isinstance(node, ast.Attribute) and is_own(node) and type(node.ctx) is ast.Store:
                yield node.attr
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id

    def is_own(node):
        return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")

    trees = modules("rwcache")
    names = {module: set(defined(tree)) for module, tree in trees.items()}
    ours = {name for found in names.values() for name in found if name[0] == "_" != name[-1]}
    touched = [
        f"{module}:{node.lineno} {node.attr}"
        for module, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in ours - names[module]
    ]
    assert len(touched) <= 10, touched
