"""The `stat` fields that change when a file is written or replaced."""

import os

# The items are the size, mtime, ctime and inode. The ctime changes even if the mtime is reset.
StatSignature = tuple[int, int, int, int]


def build_stat_signature(stat_result: os.stat_result) -> StatSignature:
    return stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns, stat_result.st_ino
