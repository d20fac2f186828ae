"""A package that is installed or upgraded while the kernel runs is an input like any other."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from nbdag.observe.observers.package_versions import MAX_SMALL_RECORD_BYTES
from tests.support.kernel import KernelDriver

FIRST_TASK = "%%task first\nimport xxhash\nxxhash.xxh32_hexdigest(b'')"
READER_TASK = "%%task reader\nimport geometry\nprint(geometry.get_version())"


def install_package(version):
    """Replace the distribution `geometry`, which is too large for its source to be hashed."""
    for directory in Path("site-packages").glob("*.dist-info"):
        shutil.rmtree(directory)
    metadata_directory = Path(f"site-packages/geometry-{version}.dist-info")
    metadata_directory.mkdir()
    (metadata_directory / "RECORD").write_text("geometry.py,,\n" * MAX_SMALL_RECORD_BYTES)
    Path("site-packages/geometry.py").write_text(f"def get_version(): return {version}")


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(tmp_path / "site-packages"), *filter(None, sys.path)])
    )
    with KernelDriver(tmp_path) as driver:
        yield driver


def test_version_of_package_installed_after_first_task_is_recorded(kernel):
    kernel.execute(FIRST_TASK, "first")
    install_package(1)
    assert kernel.execute(READER_TASK, "reader").stdout == "1\n"
    kernel.restart()
    kernel.execute(READER_TASK, "reader")
    assert kernel.get_states()["reader"] == "cached"
    install_package(2)
    kernel.restart()
    assert kernel.execute(READER_TASK, "reader").stdout == "2\n"


@pytest.mark.parametrize(("is_imported_before_upgrade", "final_version"), [(True, 2), (False, 1)])
def test_result_from_kernel_that_saw_upgrade_is_not_restored(
    kernel, is_imported_before_upgrade, final_version
):
    install_package(1)
    kernel.execute(FIRST_TASK, "first")
    if is_imported_before_upgrade:
        kernel.execute("import geometry", "imports")
    install_package(2)
    assert kernel.execute(READER_TASK, "reader").stdout != f"{final_version}\n"
    install_package(final_version)
    kernel.restart()
    assert kernel.execute(READER_TASK, "reader").stdout == f"{final_version}\n"


def test_distribution_that_a_package_bundles_is_not_an_input(kernel):
    vendor_directory = Path("site-packages/shapes/_vendor")
    (vendor_directory / "circles-1.0.dist-info").mkdir(parents=True)
    (vendor_directory / "circles.py").write_text("def count(): return 3")
    Path("site-packages/shapes/__init__.py").write_text(
        "import sys\nsys.path.append(__path__[0] + '/_vendor')\nfrom circles import count"
    )
    source = "%%task reader\nimport shapes\nprint(shapes.count())"
    kernel.execute(source, "reader")
    kernel.restart()
    assert kernel.execute(source, "reader").stdout == "3\n"
    assert kernel.get_states()["reader"] == "cached", kernel.get_reason("reader")
