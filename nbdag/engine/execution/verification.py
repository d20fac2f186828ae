"""Compare a fresh run of a task with its stored result."""

from nbdag.core.reasons import scheduling as reasons
from nbdag.core.requests import VerificationResult
from nbdag.engine.state.engine_state import EngineState
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.record import ExecutionRecord
from nbdag.serialization.digest_cache import compute_repr_digest


def compare_records(
    state: EngineState, task: str, fresh_record: ExecutionRecord, stored_record: ExecutionRecord | None
) -> list[VerificationResult]:
    if not stored_record:
        for ancestor in state.graph.sort_keys(state.graph.find_ancestors([task]) - {task}):
            result = state.node_results.get(ancestor)
            if result and result.record and result.record.nondeterminism_sources:
                return [VerificationResult(task, "all", "varies", reasons.AncestorVaries(ancestor))]
        reason = fresh_record.uncacheable_reason or reasons.NoResultToVerify()
        return [VerificationResult(task, "all", "unchecked", reason)]
    fresh_digests = _collect_output_digests(fresh_record)
    stored_digests = _collect_output_digests(stored_record)
    # A result such as `(a, b)` is a tuple of outputs, which are compared under their own names instead.
    if isinstance(fresh_record.result_alias, tuple):
        del fresh_digests["result"]
        stored_digests.pop("result", None)
    results = []
    for name in fresh_digests | stored_digests:
        if (
            name in fresh_digests
            and name in stored_digests
            and not (fresh_digests[name] and stored_digests[name])
        ):
            results.append(VerificationResult(task, name, "unchecked", reasons.OutputHasNoFingerprint()))
        elif fresh_digests.get(name) == stored_digests.get(name):
            results.append(VerificationResult(task, name, "same"))
        elif fresh_record.nondeterminism_sources:
            results.append(VerificationResult(task, name, "varies", fresh_record.nondeterminism_sources[0]))
        else:
            results.append(VerificationResult(task, name, "differs", reasons.OutputDiffers()))
    return results


def _collect_output_digests(record: ExecutionRecord) -> dict[str, str | None]:
    digests = {
        "result" if name == RESULT_NAME else name: digest
        for name, digest in {**record.mutated_input_digests, **record.output_digests}.items()
    }
    stdout = "".join(output["text"] for output in record.cell_outputs if output.get("name") == "stdout")
    return digests | ({"prints": compute_repr_digest(stdout)} if stdout else {})
