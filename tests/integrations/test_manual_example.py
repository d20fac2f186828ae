"""The example in `docs/integrations.md` makes its task reusable."""

import os
import re
import sys
import tomllib
from pathlib import Path

from tests.support.kernel import KernelDriver

PAGE = Path(__file__).parents[2] / "docs/integrations.md"


def test_example_integration_restores_value_option_and_generator(tmp_path, monkeypatch):
    blocks = [text for _, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL)]
    library, integration, project, *cells, expected_output = blocks
    site_packages = tmp_path / "site-packages"
    metadata_directory = site_packages / "geometry-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (site_packages / "geometry.py").write_text(library)
    (site_packages / "geometry_nbdag.py").write_text(integration)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: geometry\nVersion: 1.0\n")
    [(group, entry_points)] = tomllib.loads(project)["project"]["entry-points"].items()
    (metadata_directory / "entry_points.txt").write_text(
        f"[{group}]\ngeometry = {entry_points['geometry']}\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site_packages), *filter(None, sys.path)]))

    with KernelDriver(tmp_path) as kernel:
        assert kernel.run_all(cells)[-1].stdout == expected_output
        kernel.restart()
        assert kernel.run_all()[-1].stdout == expected_output
        assert kernel.get_states() == {"build": "cached"}, kernel.get_reason("build")
