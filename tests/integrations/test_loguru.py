"""loguru's logger has the same fingerprint in every process."""

import os
import subprocess
import sys

PROGRAM_SOURCE = """
import sys
from loguru import logger
from nbdag.serialization.snapshot_cache import take_snapshot
logger.add(sys.stdout, diagnose=sys.argv[1] == "on")
print(take_snapshot(logger, None).digest)
"""


def compute_logger_digest(hash_seed, diagnose):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    return subprocess.check_output([sys.executable, "-c", PROGRAM_SOURCE, diagnose], env=environment)


def test_logger_fingerprint_depends_on_settings_but_not_on_hash_seed():
    assert compute_logger_digest("1", "on") == compute_logger_digest("2", "on")
    assert compute_logger_digest("1", "on") != compute_logger_digest("1", "off")
