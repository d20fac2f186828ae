"""A fast replacement for `id`."""

# `object.__hash__` is derived from the address, so it is unique among live objects, but it does not equal
# `id`. `id` calls every audit hook in the process, and so takes several times as long.
get_object_id = object.__hash__
