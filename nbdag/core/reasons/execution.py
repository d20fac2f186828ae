"""Reasons that arise while a body runs, or while its record is restored."""

from nbdag.core.reasons.base import Reason


class CacheDisabled(Reason, tag="cache_disabled"):
    """The task has `cache=off`."""


class UnhashableInput(Reason, tag="unhashable_input"):
    """An input cannot be fingerprinted. `name` is None for the function of a decorated task."""

    name: str | None
    cause: Reason | None


class UnserializableOutput(Reason, tag="unserializable_output"):
    """An output cannot be serialized."""

    cause: Reason


class UnstoredOutputRead(Reason, tag="unstored_output_read"):
    """One output could not be stored because of `cause`, and the later node `reader_label` reads it."""

    cause: Reason
    reader_label: str


class OutputLimitExceeded(Reason, tag="output_limit_exceeded"):
    """The body printed more characters than a record holds."""

    character_limit: int


class TracebackDisplayed(Reason, tag="traceback_displayed"):
    """The shell displayed an error that did not fail the task, such as one from a value's `__repr__`."""


class LiveWidgetDisplayed(Reason, tag="live_widget_displayed"):
    """The body displayed a widget, which a stored output cannot reconnect."""


class OpaqueInputWritten(Reason, tag="opaque_input_written"):
    """The task may have changed the input `name`, which has no fingerprint.

    The task assigns an attribute or an item of the input, or the input holds a file that is open for writing.
    """

    name: str


class RetryInputsMutated(Reason, tag="retry_inputs_mutated"):
    """A failed attempt mutated an input, and the mutation could not be rolled back."""


class MapItemsStoredSeparately(Reason, tag="map_items_stored_separately"):
    """A `map=` task stores one record for each item, and no record of the combined result."""


class SecretInOutputs(Reason, tag="secret_in_outputs"):
    """The outputs contain a secret.

    `name` is the secret's origin: a variable such as `password`, an environment variable such as `$API_KEY`,
    or None if the origin is unknown.
    """

    name: str | None


class AliasedInputChanged(Reason, tag="aliased_input_changed"):
    """The stored values share objects with an input whose fingerprint has changed."""


class LoadFailed(Reason, tag="load_failed"):
    """Deserializing the stored values raised an exception."""

    exception_type: str


class SourceUnavailable(Reason, tag="source_unavailable"):
    """A stored function has another Python version's bytecode, and no source to recompile it from."""

    message: str


class FrameMemoryShared(Reason, tag="frame_memory_shared"):
    """The task mutated a data frame, and an array in the namespace shares that frame's memory.

    Restoring the stored mutation would update the frame but not the array.
    """


class MutationNotRestorable(Reason, tag="mutation_not_restorable"):
    """After the stored mutation was applied to the input `name`, the fingerprint was not the stored one."""

    name: str
