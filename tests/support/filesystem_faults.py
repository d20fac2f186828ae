"""Simulate a full disk and a read-only directory with real operating system limits."""

import os
from contextlib import contextmanager

import pytest


@contextmanager
def limit_file_size(size):
    """Limit files to `size` bytes. A write beyond that is truncated, as on a full disk."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@contextmanager
def make_read_only(directory):
    """Make `directory` read-only. Root ignores file modes, so its override capability is dropped."""
    paths = [directory, *directory.rglob("*")]
    for path in paths:
        path.chmod(0o500)
    try:
        with _enforce_file_permissions():
            yield
    finally:
        for path in paths:
            path.chmod(0o700)


@contextmanager
def _enforce_file_permissions():
    if os.geteuid():
        yield
        return
    import ctypes

    libc = ctypes.CDLL(None)
    header, capability_sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()  # see capget(2)
    assert libc.capget(header, capability_sets) == 0
    effective = capability_sets[0]
    capability_sets[0] &= ~0b10  # CAP_DAC_OVERRIDE, for this thread alone
    assert libc.capset(header, capability_sets) == 0
    try:
        yield
    finally:
        capability_sets[0] = effective
        assert libc.capset(header, capability_sets) == 0
