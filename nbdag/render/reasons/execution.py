"""The text of the reasons in `core.reasons.execution`."""

from nbdag.core.reasons import execution
from nbdag.render.reasons.template import Templates


def _format_unhashable_input(name: str | None, cause: str | None) -> str:
    subject = f"`{name}`" if name else "the function"
    return f"{subject} holds {cause or 'a value that cannot be fingerprinted'}"


TEMPLATES: Templates = {
    execution.CacheDisabled: "`cache=off`",
    execution.UnhashableInput: _format_unhashable_input,
    execution.OpaqueInputWritten: "writes to `{name}`, and that cannot be restored. "
    "Create `{name}` inside the task, or write to it in a plain cell",
    execution.UnserializableOutput: "{cause}, which cannot be stored. Create it in a separate cell, "
    "or keep only the data that you need from it",
    execution.UnstoredOutputRead: "{cause}, which cannot be stored, and {reader_label} reads it. "
    "Create it in a separate cell, or pass on only the data that is needed",
    execution.OutputLimitExceeded: "printed more than the {character_limit:,} characters that are kept",
    execution.TracebackDisplayed: "shows a traceback",
    execution.LiveWidgetDisplayed: "shows a live widget",
    execution.RetryInputsMutated: "a failed attempt changed its inputs",
    execution.MapItemsStoredSeparately: "its items are stored one by one",
    execution.SecretInOutputs: lambda name: (
        f"it keeps or prints a secret{f' from `{name}`' if name else ''}. "
        "Read the secret in a plain cell, and keep it out of this task's variables and output"
    ),
    execution.AliasedInputChanged: "it shares objects with an input that is not the same",
    execution.LoadFailed: "loading it raised {exception_type}",
    execution.SourceUnavailable: "{message}",
    execution.FrameMemoryShared: "it writes to a frame whose memory an array shares",
    execution.MutationNotRestorable: "its change to `{name}` cannot be restored",
}
