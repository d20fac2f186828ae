"""Record of how `python3.14/` was written, from format 1's `sources/`. Tests do not run this script."""

import runpy
import shutil
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).resolve().parent

if __name__ == "__main__":
    settings = runpy.run_path(str(FIXTURE_DIRECTORY.with_name("1") / "generate.py"))[
        "write_store"
    ].__globals__
    sources_directory = settings["FIXTURE_DIRECTORY"] / "sources"
    settings["PINNED_TASKS"]["figures.py"] = ["plot"]
    settings["SET_CLOCK"] = settings["SET_CLOCK"].replace("scheduler.schedule.", "scheduler.run_schedule.")
    settings["VERSION"] = FIXTURE_DIRECTORY / "python3.14"  # an absolute path replaces format 1's directory
    shutil.copytree(sources_directory, settings["PROJECT_DIRECTORY"])
    settings["write_store"]()
    shutil.rmtree(settings["PROJECT_DIRECTORY"])
