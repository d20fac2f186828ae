"""Time the restore of a 400 MB frame from an S3 server on loopback, against a bare download and DVC.

    python -m benchmarks.remote_cache PATH_OF_DVC

Install `dvc[s3]` in a virtual environment of its own, since it restricts the versions of fsspec and botocore.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.command_line import NBDAG_EXECUTABLE, run_command, write_notebook
from tests.support.remote_cache import BUCKET_NAME, run_s3_server

REPEAT_COUNT = 2
NOTEBOOK = """
import numpy as np, pandas as pd
%%task frame cache=on
frame = pd.DataFrame(np.random.default_rng(0).random((5_000_000, 10)))
"""
UPLOAD_PROGRAM = f"import s3fs; s3fs.S3FileSystem().put_file('frame.bin', '{BUCKET_NAME}/frame.bin')"
# One request, which is quicker here than the default of concurrent ranges.
DOWNLOAD_PROGRAM = f"""
import time, s3fs
filesystem = s3fs.S3FileSystem(max_concurrency=1)
filesystem.exists('{BUCKET_NAME}')
start_time = time.perf_counter()
filesystem.get_file('{BUCKET_NAME}/frame.bin', 'frame.bin')
print(time.perf_counter() - start_time)
"""


def time_command(*command):
    start_time = time.perf_counter()
    completed = run_command(*command)
    return time.perf_counter() - start_time, completed


def publish_data(dvc):
    write_notebook(NOTEBOOK)
    run_command(NBDAG_EXECUTABLE, "run", "nb.ipynb", "--push")
    with open("frame.bin", "wb") as file:  # the same values
        file.writelines(path.read_bytes() for path in Path("home/cache/blobs").iterdir() if not path.suffix)
    run_command(sys.executable, "-c", UPLOAD_PROGRAM)
    run_command(dvc, "init", "--no-scm")
    with open(".dvc/config", "w") as file:
        file.write("[core]\nno_scm = true\nanalytics = false\ncheck_update = false\nremote = s3\n")
        file.write(f"""['remote "s3"']\nurl = s3://{BUCKET_NAME}/dvc\n""")
        file.write(f"endpointurl = {os.environ['AWS_ENDPOINT_URL']}\n")
    run_command(dvc, "add", "frame.bin")
    run_command(dvc, "push")


def measure_restores(dvc):
    """Yield the name and the seconds of each measurement."""
    os.unlink("frame.bin")
    seconds, completed = time_command(sys.executable, "-c", DOWNLOAD_PROGRAM)
    yield "bare download, in a new process", seconds
    yield "bare download, with a connected client", float(completed.stdout)
    shutil.rmtree("home/cache")
    seconds, completed = time_command(NBDAG_EXECUTABLE, "run", "nb.ipynb", "--json")
    assert "restored from remote" in completed.stderr, completed.stderr
    yield "nbdag: the task's restore", json.loads(completed.stdout)["tasks"]["frame"]["seconds"]
    yield "nbdag run", seconds
    os.unlink("frame.bin")
    shutil.rmtree(".dvc/cache")
    yield "dvc pull", time_command(dvc, "pull")[0]


def main(dvc):
    with tempfile.TemporaryDirectory() as directory, run_s3_server(Path(directory, "s3.log")) as environment:
        os.chdir(directory)
        os.environ.update(
            environment,
            NBDAG_HOME=f"{directory}/home",
            NBDAG_REMOTE=f"s3://{BUCKET_NAME}/nbdag",
            DVC_NO_ANALYTICS="1",
            DVC_SITE_CACHE_DIR=f"{directory}/dvc-site",
            CI="1",  # DVC checks for no update in CI
        )
        publish_data(dvc)
        samples = defaultdict(list)
        for _ in range(REPEAT_COUNT):
            for name, seconds in measure_restores(dvc):
                samples[name].append(seconds)
                print(f"{name}: {seconds:.2f} s", file=sys.stderr)
    for name, seconds in samples.items():
        print(f"| {name} | {min(seconds):.2f} s |")


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
