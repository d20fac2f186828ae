"""Reads the `FileEvidence` of a notebook or program, and compares the evidence of two files."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from nbdag.core.errors import NbdagError
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.secrets import redact_literals
from nbdag.core.stat_signatures import build_stat_signature
from nbdag.notebook.files import read_notebook, read_user_file
from nbdag.store.documents import FileEvidence
from nbdag.store.file_identity import read_file_identity

# This matches nbformat's cell ids, but not the URIs that VS Code sends as ids.
CELL_ID_PATTERN = compile_lazily(r"[\w-]{1,64}")
# Jupyter and VS Code generate hexadecimal ids, and Colab twelve letters and digits in mixed case.
RANDOM_ID_PATTERN = compile_lazily(r"[0-9a-f]{8}|^(?=.*[a-z])(?=(.*[A-Z]){3})[\w-]{12}$")
MIN_DISTINCT_ID_CHARACTERS = 4  # An id with fewer distinct characters is probably a zero-padded counter.
JUPYTEXT_HEADER_PATTERN = compile_lazily(r"\A(#!.*\n)?# ---\n(#.*\n)*?# ---\n")
CELL_MARKER_PATTERN = compile_lazily(r"%%+(\s|$)")
IMPORT_PREFIXES = "import ", "from "
COMMON_MAGIC_PATTERN = compile_lazily(r"%(load_ext|reload_ext|matplotlib|autoreload|dag)\b")
LINE_DIGEST_LENGTH = 6


# The result is cached, because each execution of a task cell checks the ids of all tasks.
@lru_cache(maxsize=4096)
def is_random_cell_id(cell_id: str | None) -> bool:
    """Return whether `cell_id` looks random, unlike an id such as `cell-0` that many notebooks share."""
    if not cell_id or not CELL_ID_PATTERN.fullmatch(cell_id):
        return False
    match = RANDOM_ID_PATTERN.search(cell_id)
    return match is not None and len(set(match[0])) >= MIN_DISTINCT_ID_CHARACTERS


def read_signature(path: str) -> tuple[int, ...]:
    """Return values that change when the file `path` is written or replaced, or `()` if it is missing."""
    try:
        return build_stat_signature(os.stat(path))
    except OSError, ValueError:
        return ()


def read_evidence(path: str) -> FileEvidence | None:
    """Return None if `path` is missing, or cannot be parsed, as during a save or a merge conflict."""
    signature = read_signature(path)
    if identity := read_file_identity(path):
        with suppress(NbdagError):
            text, cell_ids, has_stable_ids = _read_content(Path(path))
            # Secrets are redacted before hashing. Otherwise anyone who reads the stored digests could test
            # guesses of a password that a line contains.
            lines = _normalize_lines(redact_literals(text))
            line_digests = {
                _hash_text(line)[:LINE_DIGEST_LENGTH]
                for line in lines
                if not (
                    line.startswith(IMPORT_PREFIXES) or (line[0] == "%" and COMMON_MAGIC_PATTERN.match(line))
                )
            }
            content_digest = _hash_text("\n".join(lines))
            return FileEvidence(
                path, identity, signature, content_digest, sorted(line_digests), cell_ids, has_stable_ids
            )
    return None


def is_same_file(old: FileEvidence, new: FileEvidence) -> bool:
    return old.identity == new.identity and (bool(new.identity.birth_time_ns) or has_similar_lines(old, new))


def is_later_file_version(old: FileEvidence, new: FileEvidence) -> bool:
    """Return whether the file of `new` is an edited form of the file of `old`. Both have the same path."""
    if _count_common(old.cell_ids, new.cell_ids) * 2 > min(len(old.cell_ids), len(new.cell_ids)):
        return True
    # If the files share no cell id, either another notebook overwrote the file, or its ids were regenerated.
    # Regeneration is assumed only if the file kept both its identity and most of its lines.
    if _has_unrelated_ids(old, new):
        return is_same_file(old, new) and (has_similar_lines(old, new) or not old.line_digests)
    return is_same_file(old, new) or has_similar_lines(old, new)


def compute_copy_score(original: FileEvidence, candidate: FileEvidence) -> float:
    """Return a score for how closely `candidate` matches `original`, or 0 if it is not a copy.

    The paths of the two files are ignored. A copy with identical content has the highest score.
    """
    if not candidate.line_digests or _has_unrelated_ids(original, candidate):
        return 0
    id_share = _compute_common_share(original.cell_ids, candidate.cell_ids)
    if original.content_digest == candidate.content_digest:
        return 2 + id_share
    line_share = _compute_common_share(original.line_digests, candidate.line_digests)
    return id_share + line_share if id_share > 0.5 and line_share >= 0.5 else 0


def has_similar_lines(old: FileEvidence, new: FileEvidence) -> bool:
    line_count = min(len(old.line_digests), len(new.line_digests))
    return _count_common(old.line_digests, new.line_digests) * 2 > line_count


def _has_unrelated_ids(old: FileEvidence, new: FileEvidence) -> bool:
    are_comparable = all(evidence.cell_ids and evidence.has_stable_ids for evidence in (old, new))
    return are_comparable and not _count_common(old.cell_ids, new.cell_ids)


def _count_common(first: Collection[str], second: Collection[str]) -> int:
    return len(set(first).intersection(second))


def _compute_common_share(first: Collection[str], second: Collection[str]) -> float:
    return _count_common(first, second) / max(len(first), len(second), 1)


def _read_content(path: Path) -> tuple[str, list[str], bool]:
    """Return the text of all cells, their randomly generated ids, and whether the ids are stable.

    The ids of a jupytext notebook are not stable, because jupytext may generate them again.
    """
    if path.suffix.lower() == ".py":
        text = read_user_file(path).decode(errors="replace").replace("\r\n", "\n")
        return JUPYTEXT_HEADER_PATTERN.sub("", text) if text.startswith("#") else text, [], False
    notebook = read_notebook(path)
    cell_ids = [str(cell.id) for cell in notebook.cells if is_random_cell_id(str(cell.id))]
    has_stable_ids = "jupytext" not in notebook.document.get("metadata", {})
    return "\n".join(cell.source for cell in notebook.cells), cell_ids, has_stable_ids


def _normalize_lines(text: str) -> Sequence[str]:
    """Return the lines of `text` without leading `#` characters, blank lines and `%%` cell markers.

    The result is equal for the `.ipynb` file and the `.py` file of a jupytext pair.
    """
    lines = [line.lstrip("# \t").rstrip() for line in text.splitlines()]
    return [line for line in lines if line and not (line[0] == "%" and CELL_MARKER_PATTERN.match(line))]


def _hash_text(text: str) -> str:
    return xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))
