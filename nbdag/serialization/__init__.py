"""Fingerprints, pickles and in-place state of values. Libraries plug in through `extension_points`."""
