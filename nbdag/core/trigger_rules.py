"""The table of trigger rules, with Airflow's meanings, shared by the engine and exported programs.

A `plain` export copies these definitions, so this module may import only the standard library.
"""


def evaluate_trigger_rule(rule: str, succeeded: int, failed: int, blocked: int, skipped: int) -> str:
    """Return "run", "skip" or "block" for a task, given how many of its parents ended in each state."""
    unsuccessful = failed + blocked
    is_met, blocks_if_unmet = {
        "all_success": (not unsuccessful and not skipped, unsuccessful),
        "all_failed": (not succeeded and not skipped, False),
        "all_done": (True, False),
        "all_done_min_one_success": (succeeded and not skipped, not skipped),
        "all_skipped": (not succeeded and not unsuccessful, False),
        "one_success": (succeeded, unsuccessful),
        "one_failed": (unsuccessful, False),
        "one_done": (succeeded or failed, False),
        "none_failed": (not unsuccessful, True),
        "none_failed_min_one_success": (succeeded and not unsuccessful, unsuccessful),
        "none_skipped": (not skipped, False),
        "always": (True, False),
    }[rule]
    if is_met or succeeded + unsuccessful + skipped == 0:
        return "run"
    return "block" if blocks_if_unmet else "skip"
