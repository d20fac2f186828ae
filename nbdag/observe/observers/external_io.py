"""Effects that cannot be validated afterwards: the network, subprocesses, databases and interactive input."""

import os
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from nbdag.analysis.io_heuristics import iter_string_arguments
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    CalledIntrospectionFunction,
    RanNestedDag,
    RanSubinterpreter,
    RanSubprocess,
    RequestedInput,
    UsedDatabase,
    UsedNetwork,
)
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import (
    EXTERNAL_EFFECT_DETECTORS,
    LibraryTraits,
    get_library_traits,
    get_loaded_entries,
)
from nbdag.observe.instrumentation import NATIVE_CALL_EVENT
from nbdag.observe.native_entry_points import has_unobservable_io
from nbdag.observe.process_pool_patches import observed_processes
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.observe.task_events import is_task_event

if TYPE_CHECKING:
    from nbdag.observe.native_sockets import NativeTrafficDetector

SUBPROCESS_EVENTS = (
    "subprocess.Popen",
    "os.system",
    "os.posix_spawn",
    "os.spawn",
    "os.fork",
    "os.forkpty",
)
REMOTE_URL_PATTERN = compile_lazily(r"\b(https?|s3a?|gc?s|az|abfss?|hf|ftp|hdfs|postgres(ql)?|mysql)://")
ADDRESS_PATTERN = compile_lazily(r"(?!file|sqlite|zip|memory)[a-z][\w+.-]+://")
# These are the forms of a server's address other than a URL: a host with a port, an IPv4 address, a host
# name, and a connection string such as "host=db port=5432".
HOST_PATTERN = compile_lazily(
    r"(?i)[a-z][\w.-]*:\d{2,5}(/|,|$)|(localhost|\d{1,3}(\.\d{1,3}){3})\b"
    r"|([\w-]+\.){2,}(com|net|org|io|dev|cloud|internal|local)$|(.{0,200}[; ])?(host|server|dsn)="
)
# A variable or an environment variable with such a name holds a part of a server's address.
HOST_VARIABLE_PATTERN = compile_lazily(r"(?i)(\w*host(name)?|(\w*_)?(port|endpoint|server|dsn))")
CONNECTING_FUNCTION_PATTERN = compile_lazily(r"(?i)\w*(connect(ion)?|client|channel)")
# An input with more than this many strings is treated as data, so the task is not assumed to contact the URLs
# in that input.
MAX_CONFIGURATION_STRINGS = 100
MAX_ADDRESS_CHARACTERS = 1000
# These functions inspect installed packages or source text. Their calls are found in the source, because
# their audit events cannot be told from those that Python itself raises.
INTROSPECTION_FUNCTION_PATTERN = compile_lazily(
    r"importlib[._](metadata|util\.find_spec)|pkg_resources\.|pkgutil\.(iter|get_data)|inspect\.getsource"
)


class ExternalIOObserver(Observer[None]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.native_url_texts: set[str] = set()
        self.traffic_detector: NativeTrafficDetector | None = None
        self.path_urls: set[str] = set()  # The task passed these URLs where a path is expected.
        # This is true if user code read a server's address from an environment variable.
        self.has_environment_address = False
        if any(map(_may_use_native_network, context.expected_modules)):
            from nbdag.observe.native_sockets import NativeTrafficDetector

            self.traffic_detector = NativeTrafficDetector()

    def get_listeners(self) -> EventListeners:
        return {
            **dict.fromkeys(SUBPROCESS_EVENTS, self._on_subprocess),
            "nbdag.process_start": self._on_process_start,
            "nbdag.subinterpreter": lambda _: self._record_external_effect(RanSubinterpreter()),
            "nbdag.input": lambda _: self._record_external_effect(RequestedInput()),
            NATIVE_CALL_EVENT: self._record_remote_urls,
            "nbdag.run": lambda _: self.result.uncacheable_reasons.append(RanNestedDag()),
            **(
                {
                    "nbdag.fspath": self._on_path,
                    "nbdag.getenv": self._on_getenv,
                    "socket.connect": _on_connect,
                }
                if self.traffic_detector
                else {}
            ),
        }

    def collect_observation(self) -> None:
        """Infer from the source the effects that raise no event."""
        package_traits = [get_library_traits(package) for package in self.context.packages]
        for effect in self._infer_effects(package_traits):
            self._record_external_effect(effect)
        urls = self.context.revalidated_urls
        is_parquet_native = not urls and self.context.uses_any_attribute(["read_parquet"])
        if is_parquet_native or any(traits.reads_remote_urls for traits in package_traits):
            self._record_remote_urls(tuple(filter(self._is_unexplained_url, self.context.known_strings)))
        if self.native_url_texts.difference(urls) or self._has_native_traffic():
            self._record_external_effect(UsedNetwork())

    def _is_unexplained_url(self, text: str) -> bool:
        """Return whether `text` is not a prefix of any URL that the download observer recorded.

        A prefix, such as a base URL, is assumed to have been used only for those recorded downloads.
        """
        return not any(url.startswith(text) for url in self.context.revalidated_urls)

    def _has_native_traffic(self) -> bool:
        """Return whether native code may have used the network.

        A connection that is already closed shows only in a system-wide counter, which other processes also
        increment. An increase of that counter is therefore attributed to the task only if the task holds a
        server's address or calls a function whose name matches `CONNECTING_FUNCTION_PATTERN`.
        """
        detector, context = self.traffic_detector, self.context
        if not detector or self.result.external_effects:
            return False
        if detector.has_sent_data():
            return True
        if context.revalidated_urls:
            return any(map(self._is_unexplained_url, self.path_urls))
        return detector.may_have_connected() and (self._holds_address() or self._calls_connecting_function())

    def _holds_address(self) -> bool:
        context = self.context
        texts = context.known_strings
        texts += (
            template.replace("{", "x").replace("}", "")  # "{host}:80" becomes "xhost:80".
            for unit in context.code_units
            for template in unit.facts.string_templates
        )
        for snapshot in (*context.inputs.values(), *context.outputs.values()):
            # The strings of a library module include its version, and `logging`'s "0.5.1.2" is no address.
            is_library_module = type(snapshot.value) is ModuleType and not snapshot.user_modules
            if len(snapshot.sampled_strings) <= MAX_CONFIGURATION_STRINGS and not is_library_module:
                texts += snapshot.sampled_strings
        return (
            bool(self.path_urls)
            or self.has_environment_address
            or {"host", "port"}.issubset(texts)
            or any(map(HOST_VARIABLE_PATTERN.fullmatch, context.inputs))
            or any(map(_is_address, texts))
        )

    def _calls_connecting_function(self) -> bool:
        """Return whether the task calls a function such as `connect` in a library with unobservable I/O."""
        return any(
            name
            and CONNECTING_FUNCTION_PATTERN.fullmatch(call.path[-1])
            and has_unobservable_io(name)
            and not get_library_traits(name).forwards_to_native_code
            for name, call in self.context.resolved_calls
        )

    def _on_path(self, arguments: EventArguments) -> None:
        if arguments and _is_network_url(arguments[0]) and audit_hooks.classify_caller():
            self.path_urls.add(arguments[0])

    def _on_getenv(self, arguments: EventArguments) -> None:
        if type(name := arguments[1]) is str and audit_hooks.is_direct_user_call():
            self.has_environment_address |= bool(HOST_VARIABLE_PATTERN.fullmatch(name)) or _is_address(
                os.environ.get(name, "")
            )

    def _infer_effects(self, package_traits: list[LibraryTraits]) -> Iterator[Reason]:
        context = self.context
        library_calls = {name: call.path[-1] for name, call in context.resolved_calls if name}
        callee_names = {call.path[-1] for _, call in context.resolved_calls}
        runs_shell = any(magic.name == "!" for unit in context.code_units for magic in unit.facts.magic_calls)
        if runs_shell or "Process" in library_calls.values():
            yield RanSubprocess()
        # `InterpreterPoolExecutor` is detected from the source. The native module `_interpreters` is imported
        # too late for nbdag to wrap its functions, so they may raise no event.
        if "InterpreterPoolExecutor" in library_calls.values():
            yield RanSubinterpreter()
        if "getpass" in callee_names or context.uses_any_attribute(["stdin"]):
            yield RequestedInput()
        if any(get_library_traits(package).is_native_database_driver for package in context.reached_packages):
            yield UsedDatabase()
        for detect_effects in tuple(get_loaded_entries(EXTERNAL_EFFECT_DETECTORS).values()):
            yield from detect_effects(context)
        for name in filter(INTROSPECTION_FUNCTION_PATTERN.match, library_calls):
            yield CalledIntrospectionFunction(library_calls[name])
        if any(traits.is_native_network_client for traits in package_traits):
            yield UsedNetwork()

    def _record_external_effect(self, effect: Reason) -> None:
        if effect not in self.result.external_effects:
            self.result.external_effects.append(effect)

    def _record_remote_urls(self, arguments: EventArguments) -> None:
        self.native_url_texts.update(filter(REMOTE_URL_PATTERN.search, iter_string_arguments(arguments)))

    def _on_process_start(self, arguments: EventArguments) -> None:
        # `ProcessPoolObserver` receives this event first, and adds each worker whose accesses it logs to
        # `observed_processes`. Starting such a worker is not an external effect.
        if arguments[0] not in observed_processes:
            self._on_subprocess(arguments)

    def _on_subprocess(self, _arguments: EventArguments) -> None:
        if is_task_event():
            self._record_external_effect(RanSubprocess())


def _on_connect(arguments: EventArguments) -> None:
    from nbdag.observe.native_sockets import record_python_socket

    record_python_socket(arguments[0].fileno())


def _may_use_native_network(module_name: str) -> bool:
    return has_unobservable_io(module_name) or get_library_traits(module_name).reads_remote_urls


def _is_address(text: str) -> bool:
    return _is_network_url(text) or (len(text) < MAX_ADDRESS_CHARACTERS and bool(HOST_PATTERN.match(text)))


def _is_network_url(value: object) -> bool:
    return type(value) is str and "://" in value and ADDRESS_PATTERN.match(value) is not None
