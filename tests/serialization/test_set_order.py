import random

import pytest

from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.fingerprint_pickler import compute_snapshot
from nbdag.serialization.payloads import deserialize_values, serialize_values


def copy_through_store(value):
    packages, blobs = serialize_values({"value": compute_snapshot(value, None)}, {}, None)
    return deserialize_values(packages, lambda digests: list(map(blobs.get, digests)), {}, None)["value"]


def get_digest(value):
    return compute_snapshot(value, None).digest


@pytest.mark.parametrize("item_count", [2, 4, 5, 9, 19, 70, 1000])
@pytest.mark.parametrize("removes_items", [False, True])
def test_set_of_numbers_keeps_its_order_and_fingerprint(item_count, removes_items):
    generator = random.Random(item_count)
    for index in range(40):
        numbers = [generator.randrange(-(10**6), 10**6) for _ in range(item_count)]
        items = [divmod(number, 70) for number in numbers] if index % 2 else numbers
        members = set(items) if index % 3 else set(dict.fromkeys(items))
        if removes_items:
            for item in items[::3]:
                members.discard(item)
        copy = copy_through_store(members)
        assert list(copy) == list(members)
        assert get_digest(copy) == get_digest(members)


@pytest.mark.parametrize("set_type", [set, frozenset])
@pytest.mark.parametrize("special_item", ["", "♠\ud800", "a\0b", 1])
def test_large_set_of_strings_is_fingerprinted_by_its_members(set_type, special_item):
    items = [special_item, *map(str, range(MIN_BLOB_BYTES))]
    members, reordered = set_type(items), set_type(reversed(items))
    assert list(members) != list(reordered)
    assert get_digest(members) == get_digest(reordered)
    assert get_digest(members) != get_digest(set_type([*items[:-1], "other"]))
    copy = copy_through_store(members)
    assert (type(copy), copy) == (set_type, members)
