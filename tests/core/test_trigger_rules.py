"""The decision of each trigger rule for each combination of parent states."""

import pytest

from nbdag.core.options import TriggerRule
from nbdag.core.trigger_rules import evaluate_trigger_rule

# Each letter of a word is one parent's state: s succeeded, f failed, b blocked, k skipped.
PARENT_STATES = ("s", "f", "b", "k", "sf", "sk", "fk")
EXPECTED_DECISIONS = {
    "all_success": "run block block skip block skip block",
    "all_failed": "skip run run skip skip skip skip",
    "all_done": "run run run run run run run",
    "all_done_min_one_success": "run block block skip run skip skip",
    "all_skipped": "skip skip skip run skip skip skip",
    "one_success": "run block block skip run run block",
    "one_failed": "skip run run skip run skip run",
    "one_done": "run run skip skip run run run",
    "none_failed": "run block block run block run block",
    "none_failed_min_one_success": "run block block skip block run block",
    "none_skipped": "run run run skip run skip skip",
    "always": "run run run run run run run",
}


@pytest.mark.parametrize("rule", TriggerRule)
def test_rule_decides_from_parent_states(rule):
    decisions = [evaluate_trigger_rule(rule, *map(states.count, "sfbk")) for states in PARENT_STATES]
    assert decisions == EXPECTED_DECISIONS[rule].split()


@pytest.mark.parametrize("rule", TriggerRule)
def test_task_without_parents_runs(rule):
    assert evaluate_trigger_rule(rule, succeeded=0, failed=0, blocked=0, skipped=0) == "run"
