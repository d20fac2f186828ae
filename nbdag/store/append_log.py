"""Append-only files of checksummed lines. A crash or corruption loses only the affected lines."""

from xxhash import xxh32_intdigest


def encode_line(*fields: str) -> bytes:
    """Return `fields` as one line. Tabs and newlines inside a field become spaces."""
    text = "\t".join(fields)
    if "\n" in text or text.count("\t") >= len(fields):
        text = "\t".join(field.replace("\t", " ").replace("\n", " ") for field in fields)
    body = text.encode("utf-8", "backslashreplace")
    # The newline comes first, so that a truncated line does not merge with the next one.
    return b"\n%08x\t%s" % (xxh32_intdigest(body), body)


def read_lines(path: str) -> tuple[list[list[str]], bool]:
    """Return the fields of each valid line, and whether any line failed its checksum."""
    with open(path, "rb") as file:
        lines = [text.partition(b"\t") for text in file.read().split(b"\n") if text]
    valid_bodies = [body for checksum, _, body in lines if checksum == b"%08x" % xxh32_intdigest(body)]
    return [body.decode().split("\t") for body in valid_bodies], len(valid_bodies) < len(lines)
