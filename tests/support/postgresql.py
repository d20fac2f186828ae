"""A PostgreSQL server for one test module, which listens only on a Unix socket."""

import glob
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

DEBIAN_DIRECTORY_PATTERN = "/usr/lib/postgresql/*/bin"


@contextmanager
def run_postgresql_server():
    """Yield the directory of the server's socket. The user `postgres` needs no password."""
    search_path = os.pathsep.join([os.environ["PATH"], *glob.glob(DEBIAN_DIRECTORY_PATTERN)])
    if not (initdb := shutil.which("initdb", path=search_path)):
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root

    with tempfile.TemporaryDirectory(prefix="postgresql-") as directory:

        def run_program(name, *arguments):
            command = [Path(initdb).resolve().with_name(name), "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(directory, user)
        run_program("initdb", "--no-sync", "--username=postgres", "--auth=trust")
        options = f"-c listen_addresses='' -c fsync=off -k {directory}"
        run_program("pg_ctl", "start", "--wait", "--log", f"{directory}/log", "--options", options)
        try:
            yield directory
        finally:
            run_program("pg_ctl", "stop", "--mode=immediate")
