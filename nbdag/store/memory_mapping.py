"""Load a file into private, writable memory: with `mmap` where that is safe, and otherwise by copying."""

import mmap
import os
import sys
from functools import cache
from io import BufferedReader
from weakref import WeakSet

MIN_MAPPED_BYTES = 1 << 20

# Each mapping holds a file descriptor while its value is alive. The limit leaves most descriptors to the
# user's code, and keeps their numbers below 1024, the limit of `select.select`.
MAX_OPEN_MAPPINGS = 512 if sys.platform == "win32" else min(512, abs(os.sysconf("SC_OPEN_MAX")) // 4)

_NETWORK_FILESYSTEM_TYPES = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "ceph",
    "afs",
    "beegfs",
    "panfs",
    "wekafs",
    "9p",
    "fuse",
)

_open_mappings: WeakSet[mmap.mmap] = WeakSet()


def map_or_read_file(file: BufferedReader, stat: os.stat_result) -> memoryview:
    if (
        stat.st_size >= MIN_MAPPED_BYTES
        and len(_open_mappings) < MAX_OPEN_MAPPINGS
        and not is_network_device(stat.st_dev)
    ):
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        _open_mappings.add(mapped)
        return memoryview(mapped)
    buffer = memoryview(bytearray(stat.st_size))
    return buffer[: file.readinto(buffer)]


@cache
def is_network_device(device: int) -> bool:
    """Return whether `device` holds a network or FUSE file system.

    Files there must not be mapped: if another host deletes a mapped file, reading the mapping causes SIGBUS.
    """
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            mounts = os.fsdecode(file.read()).splitlines()
    except OSError:
        return False
    device_number = f"{os.major(device)}:{os.minor(device)}"
    return any(
        mount.split()[2] == device_number and mount.partition(" - ")[2].startswith(_NETWORK_FILESYSTEM_TYPES)
        for mount in mounts
    )
