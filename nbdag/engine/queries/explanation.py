"""Explain why a task is in its current state."""

from nbdag.core.reasons.scheduling import CodeChanged
from nbdag.core.requests import Explanation
from nbdag.core.states import SUCCESS_STATES
from nbdag.engine.result_cache import ResultCache
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.staleness import STALENESS_RULES
from nbdag.observe import observations
from nbdag.observe.files.signatures import format_display_path


def build_explanation(state: EngineState, cache: ResultCache, task: str) -> Explanation:
    status = state.get_status(task)
    result = state.node_results.get(task)
    source = state.bodies[task].source_text
    record = result.record if result else None
    if not record and (newest := cache.find_newest_result(task)):
        record = newest.record

    if result and status.state is result.status.state:  # explain the latest execution
        changes = list(result.differences)
        previous_source = result.previous_source_text or source
        helper_sources = result.previous_helper_sources
    else:  # explain what has changed since the latest execution
        changes = [reason for rule in STALENESS_RULES if result and (reason := rule(state, result))]
        changes += state.preview_differences.get(task, ())
        previous_source = record.source_text if record else source
        helper_sources = result.helper_sources if result else {}

    # The stored source is redacted, so the current source is redacted too before the two are compared.
    redact = state.secrets.redact_source
    diffs = (
        [_format_unified_diff(task, redact(previous_source), redact(source))]
        if CodeChanged() in changes
        else []
    )
    for name, helper_source in helper_sources.items():
        if writer := state.find_visible_version(name, task)[0]:
            current_source = state.graph.nodes[writer].source
            diffs.append(_format_unified_diff(name, redact(helper_source), redact(current_source)))
    if result and result.record and result.record.uncacheable_reason and status.state in SUCCESS_STATES:
        changes.append(result.record.uncacheable_reason)
    edges = state.graph.get_parents(task).items()
    paths = observations.list_read_files(record.observations) if record else []
    return Explanation(
        task,
        status,
        changes=tuple(dict.fromkeys(changes)),
        diff="".join(dict.fromkeys(diffs)),
        inputs=tuple((name, state.graph.nodes[parent].label) for parent, names in edges for name in names),
        files=tuple(map(format_display_path, paths)),
    )


def _format_unified_diff(name: str, before: str, after: str) -> str:
    from difflib import unified_diff

    lines = unified_diff(
        before.splitlines(), after.splitlines(), f"{name} (before)", f"{name} (now)", lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)
