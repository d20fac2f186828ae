"""Keep secrets out of stored records.

Source text and reasons are only displayed, so the secrets in them are masked. A restored value, cell output
or observation must equal the original and cannot be masked. A result is therefore not stored if its values,
cell outputs or observations contain a secret.
"""

import pickle
from collections.abc import Iterator, Mapping
from copy import replace
from types import FunctionType
from typing import Any

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import SecretInOutputs
from nbdag.core.secrets import SecretSet, has_secret_literal
from nbdag.execute.body import NodeBody
from nbdag.execute.job import Job
from nbdag.execute.record import PICKLE_PROTOCOL, BlobsByDigest, ExecutionRecord


def add_body_secrets(secrets: SecretSet, body: NodeBody) -> None:
    """Add the secrets in the source of `body`, and in the globals that its function names."""
    secrets.add_source(body.source_text)
    if type(function := body.function) is FunctionType:
        for name in function.__code__.co_names:
            secrets.add_variable(name, function.__globals__.get(name))


def add_job_secrets(secrets: SecretSet, job: Job) -> None:
    """Add the secrets that `job` could read: in its body, its inputs and the environment."""
    add_body_secrets(secrets, job.body)
    secrets.add_environment()
    for name, snapshot in job.inputs.items():
        secrets.add_variable(name, snapshot.value)


def find_new_secret(
    values: Mapping[str, object], record: ExecutionRecord, blobs: BlobsByDigest
) -> SecretInOutputs | None:
    """Return the reason not to store `record`, if `values` or the cell outputs hold a new secret.

    A new secret is one that is recognised here, from a variable's name or from the form of the text, and not
    by comparison with the secrets that the engine already knows.
    """
    secrets = SecretSet()
    for name, value in values.items():
        secrets.add_variable(name, value)
    for output in record.cell_outputs:
        text = output.get("text") or output.get("data", {}).get("text/plain")
        if isinstance(text, str):
            secrets.add_output(text)
    return find_stored_secret(secrets, record, blobs)


def find_stored_secret(
    secrets: SecretSet, record: ExecutionRecord, blobs: BlobsByDigest
) -> SecretInOutputs | None:
    """Return why not to store `record`, if its values, outputs or observations hold one of `secrets`."""
    origin = secrets.find_origin(_iter_restored_data(record, blobs)) if secrets else None
    return None if origin is None else SecretInOutputs(origin or None)


def redact_record(secrets: SecretSet, record: ExecutionRecord) -> ExecutionRecord:
    """Return `record` with its source and its reasons redacted."""
    has_reasons = record.uncacheable_reason or record.external_effects or record.nondeterminism_sources
    if not (has_reasons or record.source_lines_by_filename):
        source = record.source_text
        if not has_secret_literal(source) and secrets.redact_text(source) is source:
            return record
    return replace(
        record,
        source_text=secrets.redact_source(record.source_text),
        source_lines_by_filename={
            filename: _split_redacted_source(secrets, "".join(lines))
            for filename, lines in record.source_lines_by_filename.items()
        },
        uncacheable_reason=_redact_argument(secrets, record.uncacheable_reason),
        external_effects=_redact_argument(secrets, tuple(record.external_effects)),
        nondeterminism_sources=_redact_argument(secrets, tuple(record.nondeterminism_sources)),
    )


def _split_redacted_source(secrets: SecretSet, source: str) -> list[str]:
    return [f"{line}\n" for line in secrets.redact_source(source).removesuffix("\n").split("\n")]


def _redact_argument(secrets: SecretSet, argument: Any) -> Any:
    """Redact a reason, or one of its arguments."""
    if isinstance(argument, Reason):
        return type(argument)(*_redact_argument(secrets, tuple(vars(argument).values())))
    if isinstance(argument, tuple):
        return tuple(_redact_argument(secrets, item) for item in argument)
    return secrets.redact_text_and_literals(argument) if isinstance(argument, str) else argument


def _iter_restored_data(record: ExecutionRecord, blobs: BlobsByDigest) -> Iterator[bytes | memoryview]:
    for serialized in record.serialized_values:
        yield serialized.pickle_bytes
    if record.observations or record.cell_outputs:
        # The text of each stream is joined, because a secret may have been written to stdout in two parts
        # with a write to stderr between them, or the reverse.
        stream_texts = [
            "".join(output["text"] for output in record.cell_outputs if output.get("name") == name)
            for name in ("stdout", "stderr")
        ]
        displays = [output for output in record.cell_outputs if "name" not in output]
        yield pickle.dumps((record.observations, stream_texts, displays), PICKLE_PROTOCOL)
    yield from blobs.values()
