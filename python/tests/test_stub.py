import ast
from pathlib import Path

from scanfleet import _native


def test_the_stub_declares_what_the_native_module_has():
    stub = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text())
    declared = {
        node.name: {member.name for member in node.body} for node in stub.body if isinstance(node, ast.ClassDef)
    }
    actual = {
        name: {member for member in vars(value) if member.startswith("__arrow") or not member.startswith("_")}
        for name, value in vars(_native).items()
        if isinstance(value, type)
    }
    assert declared == actual
