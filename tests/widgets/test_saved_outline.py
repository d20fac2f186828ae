import json
import os

from nbdag.render.outline import Heading
from nbdag.widgets.saved_outline import read_saved_outline


def test_read_saved_outline_follows_file_changes(tmp_path):
    path = tmp_path / "pipeline.ipynb"
    assert read_saved_outline(path) == read_saved_outline(None) == ()
    for modified_seconds, title in enumerate(["Load", "Read"]):
        cells = [
            {"cell_type": "markdown", "source": f"## {title}"},
            {"cell_type": "code", "source": "%%task load\nrows = []"},
        ]
        path.write_text(json.dumps({"nbformat": 4, "cells": cells}))
        os.utime(path, (modified_seconds, modified_seconds))
        assert read_saved_outline(path) == (Heading(2, title), "load")
