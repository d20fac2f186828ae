"""Tests of `PatchSet`."""

from types import SimpleNamespace

from nbdag.core.patches import PatchSet


def test_restore_undoes_stacked_patches():
    owner, mapping = SimpleNamespace(value=None), {"present": 1}
    with PatchSet() as patches:
        patches.set_attribute(owner, "value", 2)
        patches.set_attribute(owner, "value", 3)
        patches.set_item(mapping, "present", 2)
        patches.set_item(mapping, "absent", 3)
        assert (owner.value, mapping) == (3, {"present": 2, "absent": 3})
    assert (owner.value, mapping) == (None, {"present": 1})
    assert not patches


def test_restore_removes_shadow_of_inherited_attribute():
    class Stream:
        def write(self):
            return "original"

    stream = Stream()
    with PatchSet() as patches:
        patches.set_attribute(stream, "write", lambda: "patched")
        assert stream.write() == "patched"
    assert vars(stream) == {}


def test_restore_keeps_later_assignment():
    owner, mapping = SimpleNamespace(value=1), {}
    with PatchSet() as patches:
        patches.set_attribute(owner, "value", 2)
        patches.set_item(mapping, "key", 2)
        owner.value = mapping["key"] = 3
    assert (owner.value, mapping) == (3, {"key": 3})
