"""Third-party integrations are discovered through entry points and looked up by a class's ancestry."""

import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import pytest

from nbdag.core.registry import TypeExtensionPoint

LIBRARY_SOURCE = """
class Polygon:
    def __init__(self, side_count):
        self.side_count = side_count
        self.read_count = 0

class Square(Polygon):
    pass
"""
INTEGRATION_SOURCE = """
from nbdag.integrations import REDUCERS

REDUCERS.register("geometry.Polygon", lambda polygon: (type(polygon), (polygon.side_count,)))
"""
PREAMBLE = """
import sys
from nbdag.core.registry import failed_integrations, load_integrations
from nbdag.serialization.fingerprint_pickler import compute_snapshot
"""


def run_program(source):
    """Run `source` in a new process whose `sys.path` includes `site-packages`, and return its output."""
    python_path = os.pathsep.join([os.path.abspath("site-packages"), *sys.path])
    environment = os.environ | {"PYTHONPATH": python_path}
    return subprocess.check_output([sys.executable, "-c", PREAMBLE + source], env=environment, text=True)


def install_plugin(integration_source):
    metadata_directory = Path("site-packages/geometry-1.0.dist-info")
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: geometry\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[nbdag.integrations]\ngeometry = geometry_nbdag\n")
    Path("site-packages/geometry.py").write_text(LIBRARY_SOURCE)
    Path("site-packages/geometry_nbdag.py").write_text(integration_source)


def test_entry_point_loads_after_its_library_and_applies_to_first_fingerprint():
    install_plugin(INTEGRATION_SOURCE)
    run_program("""
compute_snapshot([1], None)
assert "geometry_nbdag" not in sys.modules and "geometry" not in sys.modules
import geometry
square = geometry.Square(4)
digest = compute_snapshot(square, None).digest
square.read_count += 1
assert compute_snapshot(square, None).digest == digest != compute_snapshot(geometry.Square(5), None).digest
""")


def test_failing_entry_point_is_recorded():
    install_plugin("raise RuntimeError('unsupported version')")
    output = run_program("import geometry; load_integrations(); print(failed_integrations)")
    assert output == "{'geometry': 'RuntimeError: unsupported version'}\n"


def test_discovery_without_plugins_does_not_import_importlib_metadata():
    run_program("sys.modules['importlib.metadata'] = None; load_integrations()")


def test_fingerprint_does_not_depend_on_when_integration_was_loaded():
    fingerprint = "print(compute_snapshot([numpy.arange(3), numpy.nan, numpy.dtype('f8')], None).digest)"
    loaded_on_demand = run_program(f"compute_snapshot([float('nan')], None); import numpy; {fingerprint}")
    assert run_program(f"import numpy; load_integrations(); {fingerprint}") == loaded_on_demand


def test_find_all_orders_entries_by_ancestry_then_package():
    extension_point = TypeExtensionPoint()
    assert extension_point.find(OrderedDict) is None
    extension_point.register("collections.*", "package")
    extension_point.register(dict, "base")
    extension_point.register(dict, "exact base", inherited=False)
    extension_point.register(object, "rejected", predicate=lambda _: False)
    extension_point.register("collections.OrderedDict", "class")
    assert extension_point.find_all(OrderedDict) == ("class", "base", "package")
    assert extension_point.find_all(dict) == ("base", "exact base")
    assert extension_point.find(OrderedDict) == "class"


def test_register_rejects_malformed_class_name():
    with pytest.raises(ValueError, match=r"not 'geometry\.shapes\.Polygon'"):
        TypeExtensionPoint().register("geometry.shapes.Polygon", None)
