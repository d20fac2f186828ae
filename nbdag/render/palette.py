"""The colour and icon of each task state. The colours are mid-tones, legible in light and dark themes."""

from nbdag.core.states import TaskState

STATE_COLOURS = {
    TaskState.PENDING: "#8b949e",
    TaskState.RUNNING: "#3b82f6",
    TaskState.RAN: "#22a05a",
    TaskState.CACHED: "#149eb0",
    TaskState.STALE: "#d4900a",
    TaskState.FAILED: "#e5484d",
    TaskState.BLOCKED: "#c2708a",
    TaskState.SKIPPED: "#8b949e",
    TaskState.CANCELLED: "#9672dc",
}

RING_ICON_PATH = "M0-6A6 6 0 1 0 0 6A6 6 0 1 0 0-6"
STATE_ICON_PATHS = {  # SVG paths to be stroked, in a 16 by 16 box around the origin
    TaskState.PENDING: RING_ICON_PATH,
    TaskState.RUNNING: "M0-6A6 6 0 1 1-6 0",
    TaskState.RAN: "M-5.5 .5L-2 4L5.5-4",
    TaskState.CACHED: "M-6 0A6 6 0 1 0-4.2-4.3L-6-2.4M-6.2-6V-2.3H-2.5",
    TaskState.STALE: "M0-6L6.5 5.5H-6.5ZM0-1V1.6",
    TaskState.FAILED: "M-4.5-4.5L4.5 4.5M4.5-4.5L-4.5 4.5",
    TaskState.BLOCKED: f"{RING_ICON_PATH}M-4 4L4-4",
    TaskState.SKIPPED: "M-5.5-4.5L-1 0L-5.5 4.5M1-4.5L5.5 0L1 4.5",
    TaskState.CANCELLED: "M-4.5-4.5H4.5V4.5H-4.5Z",
}
