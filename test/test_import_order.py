"""Imports follow the layers of docs/architecture.md. Deferred and type-only imports count too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A package may import itself and the packages of earlier layers.
LAYERS = [
    {"utils"},
    {"imaging"},
    {"messages", "model", "synthetic"},
    {"inference"},
    {"classical", "lanes"},
    {"streaming"},
    {"ros", "offline"},
    {"replay", "testing"},
    {"demo"},
    {"cli"},
]
LAYER_INDEX = {package: index for index, layer in enumerate(LAYERS) for package in layer}
# Above the inference layers, training may use only the recording readers and the CLI helpers.
TRAINING_EXCEPTIONS = ("derain_ros.offline.", "derain_ros.cli.main.", "derain_ros.cli.options.")
RCLPY_PACKAGES = {"ros", "replay", "testing"}


def find_imports(source_root, package):
    """Yield (module path, dotted name) for every name that a module of `package` imports."""
    for path in sorted((source_root / package).rglob("*.py")):
        path = path.relative_to(source_root)
        for node in ast.walk(ast.parse((source_root / path).read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(path.parent.parts))
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def get_subpackage(name):
    """The subpackage of derain_ros that defines `name`, or None for another distribution's name."""
    root, _, remainder = name.partition(".")
    if root != "derain_ros":
        return None
    subpackage = remainder.partition(".")[0]
    if subpackage in LAYER_INDEX:
        return subpackage
    return "utils" if subpackage.endswith("Error") else "inference"  # re-exported by the package root


def find_layer_violations(source_root):
    return [
        f"{path} imports {name}"
        for path, name in find_imports(source_root, "derain_ros")
        if (importer := path.parts[1]) in LAYER_INDEX
        and (imported := get_subpackage(name)) not in (None, importer)
        and LAYER_INDEX[imported] >= LAYER_INDEX[importer]
    ]


def test_layers_list_every_subpackage():
    assert {path.parent.name for path in ROOT.glob("derain_ros/*/__init__.py")} == set(LAYER_INDEX)


def test_imports_follow_layer_order():
    assert find_layer_violations(ROOT) == []


@pytest.mark.parametrize(
    "source",
    ["import derain_ros.cli.main", "from .. import ros", "def load():\n    from derain_ros import Derainer"],
)
def test_find_layer_violations_detects_upward_import(source, tmp_path):
    (tmp_path / "derain_ros/imaging").mkdir(parents=True)
    (tmp_path / "derain_ros/imaging/module.py").write_text(source)
    assert len(find_layer_violations(tmp_path)) == 1


def test_training_imports_only_inference_layers():
    assert [
        f"{path} imports {name}"
        for path, name in find_imports(ROOT / "training", "derain_training")
        if LAYER_INDEX.get(get_subpackage(name), 0) >= LAYER_INDEX["streaming"]
        and not name.startswith(TRAINING_EXCEPTIONS)
    ] == []


def test_derain_ros_never_imports_torch_or_training():
    roots = {name.partition(".")[0] for _, name in find_imports(ROOT, "derain_ros")}
    assert "numpy" in roots
    assert not roots & {"torch", "torchvision", "lightning_fabric", "derain_training"}


def test_only_ros_packages_import_rclpy():
    imports = find_imports(ROOT, "derain_ros")
    assert {path.parts[1] for path, name in imports if name.startswith("rclpy")} <= RCLPY_PACKAGES
