"""Reasons why the engine runs, restores, skips or blocks a node, or considers it stale."""

from nbdag.core.reasons.base import Reason

# The following reasons describe ordinary states, which need no further explanation.


class NotRunYet(Reason, tag="scheduling.not_run_yet"):
    pass


class Unchanged(Reason, tag="scheduling.unchanged"):
    pass


class Pinned(Reason, tag="scheduling.pinned"):
    pass


class PlainCellRan(Reason, tag="scheduling.plain_cell"):
    pass


class MapInProgress(Reason, tag="scheduling.map_in_progress"):
    pass


class OutputFromEarlierRun(Reason, tag="scheduling.output_from_earlier_run"):
    pass


# The following reasons explain why a task runs.


class FirstRun(Reason, tag="scheduling.first_run"):
    pass


class Forced(Reason, tag="scheduling.forced"):
    pass


class RerunRequested(Reason, tag="scheduling.rerun_requested"):
    pass


class RerunFrom(Reason, tag="scheduling.rerun_from"):
    start_task: str


class Verifying(Reason, tag="scheduling.verifying"):
    pass


class PreviousRunUnfinished(Reason, tag="scheduling.previous_run_unfinished"):
    pass


class ResultNotInStore(Reason, tag="scheduling.no_matching_result"):
    pass


class RuntimeVersionChanged(Reason, tag="scheduling.runtime_version_changed"):
    pass


class InputAliasingChanged(Reason, tag="scheduling.input_aliasing_changed"):
    pass


class DisplaySettingsChanged(Reason, tag="scheduling.display_settings_changed"):
    pass


class CompilationChanged(Reason, tag="scheduling.compilation_changed"):
    pass


class VersionChanged(Reason, tag="scheduling.version_changed"):
    pass


class VersionFailed(Reason, tag="scheduling.version_failed"):
    cause: Reason


class TtlExpired(Reason, tag="scheduling.ttl_expired"):
    pass


class EarlierFormat(Reason, tag="scheduling.earlier_format"):
    pass


class BranchTargetsChanged(Reason, tag="scheduling.branch_targets_changed"):
    pass


class NewMapItems(Reason, tag="scheduling.new_map_items"):
    new_count: int
    item_count: int


class MapItemsRan(Reason, tag="scheduling.map_items_ran"):
    run_count: int
    item_count: int


class ParentWouldRun(Reason, tag="scheduling.parent_would_run"):
    parent_label: str


# The following reasons explain why a result is stale.


class CodeChanged(Reason, tag="scheduling.code_changed"):
    pass


class CodeChangedWhileRunning(Reason, tag="scheduling.code_changed_while_running"):
    pass


class HeaderChanged(Reason, tag="scheduling.header_changed"):
    pass


class InputChanged(Reason, tag="scheduling.input_changed"):
    name: str


class ImplicitInputChanged(Reason, tag="scheduling.implicit_input_changed"):
    pass


class InputRecreated(Reason, tag="scheduling.input_recreated"):
    name: str


class ParentRan(Reason, tag="scheduling.parent_ran"):
    parent: str


class ParentOutdated(Reason, tag="scheduling.parent_outdated"):
    parent_label: str
    state: str


class ValueNeededAgain(Reason, tag="scheduling.value_needed_again"):
    name: str


class RolledBackForRerun(Reason, tag="scheduling.rolled_back_for_rerun"):
    pass


class RolledBackForPredecessor(Reason, tag="scheduling.rolled_back_for_predecessor"):
    pass


class Unpinned(Reason, tag="scheduling.unpinned"):
    pass


# The following reasons explain why a node is skipped or blocked.


class ConditionFalse(Reason, tag="scheduling.condition_false"):
    condition: str


class NotSelectedByBranch(Reason, tag="scheduling.not_selected_by_branch"):
    branch: str


class ParentSkipped(Reason, tag="scheduling.parent_skipped"):
    parent: str


class InputNotBound(Reason, tag="scheduling.input_not_bound"):
    name: str
    skipped_parent: str


class TriggerRuleNotMet(Reason, tag="scheduling.trigger_rule_not_met"):
    rule: str


class UpstreamFailure(Reason, tag="scheduling.upstream_failure"):
    node_label: str
    state: str


# The following reasons explain why a node failed or was cancelled.


class Interrupted(Reason, tag="scheduling.interrupted"):
    pass


class RunInterrupted(Reason, tag="scheduling.run_interrupted"):
    pass


class ExceptionRaised(Reason, tag="scheduling.exception_raised"):
    type_name: str


class TaskTerminated(Reason, tag="scheduling.task_terminated"):
    error_message: str


class ConditionFailed(Reason, tag="scheduling.condition_failed"):
    cause: Reason


class MapItemsFailed(Reason, tag="scheduling.map_items_failed"):
    cause: Reason
    failure_count: int
    item_count: int


class PinNotLoadable(Reason, tag="scheduling.pin_not_loadable"):
    pass


# The following reasons explain why a task is executed in this process and not in a worker.


class MapOverIterator(Reason, tag="scheduling.map_over_iterator"):
    collection_name: str


class MapItemsMutateInput(Reason, tag="scheduling.map_items_mutate_input"):
    name: str


class FileChangedAfterRead(Reason, tag="scheduling.file_changed_after_read"):
    pass


class WorkerErrorNotLoadable(Reason, tag="scheduling.worker_error_not_loadable"):
    type_name: str


# The following reasons are additional notes, for `TaskStatus.notes`.


class PreviousRunNotCached(Reason, tag="scheduling.previous_run_not_cached"):
    pass


class NotCached(Reason, tag="scheduling.not_cached"):
    cause: Reason


class NotInWorker(Reason, tag="scheduling.not_in_worker"):
    cause: Reason


class RanInWorker(Reason, tag="scheduling.ran_in_worker"):
    pass


class RanOnDask(Reason, tag="scheduling.ran_on_dask"):
    pass


class RanAfterFailure(Reason, tag="scheduling.ran_after_failure"):
    parent_label: str


class ReplayedCells(Reason, tag="scheduling.replayed_cells"):
    labels: tuple[str, ...]


class NameBoundLater(Reason, tag="scheduling.name_bound_later"):
    name: str


class UnseededRandomCached(Reason, tag="scheduling.unseeded_random_cached"):
    pass


class Retried(Reason, tag="scheduling.retried"):
    attempt_count: int


class TasksBecameStale(Reason, tag="scheduling.tasks_became_stale"):
    task_count: int


# The following reasons are the values of `VerificationResult.detail`.


class AncestorVaries(Reason, tag="scheduling.ancestor_varies"):
    ancestor: str


class NoResultToVerify(Reason, tag="scheduling.no_result_to_verify"):
    pass


class OutputHasNoFingerprint(Reason, tag="scheduling.output_has_no_fingerprint"):
    pass


class OutputDiffers(Reason, tag="scheduling.output_differs"):
    pass


# The following reason explains why an input has no fingerprint.


class ShellHistoryInput(Reason, tag="scheduling.shell_history_input"):
    pass
