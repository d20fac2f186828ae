"""A trace reports the code that ran, except for the packages through which a kernel exchanges messages."""

import gc
import json
import shlex
import textwrap
import warnings

import numpy as np
import pandas as pd
import pytest
import traitlets

from nbdag.core.registry import load_integrations
from nbdag.observe import audit_hooks
from nbdag.observe.execution_trace import ExecutionTrace
from nbdag.observe.function_events import WARNING_FILTER_EVENT, enable_events
from nbdag.observe.library_mutation import watch_library_writes


def trace_calls(module_names):
    return trace_function(lambda: (traitlets.Int(1), json.loads("[]")), module_names)


def test_messaging_package_is_assumed_to_run_unless_task_names_it():
    for _ in range(2):  # The second pass finds the events that the first pass disabled.
        trace = trace_calls(["json"])
        assert "json" in trace.packages
        assert "traitlets" not in trace.packages
        assert "traitlets" in trace.unreported_modules
        assert {"json", "traitlets"} <= trace_calls(["json", "traitlets.config"]).packages


def test_only_user_code_raises_warning_filter_event():
    actions = []
    listeners = [{WARNING_FILTER_EVENT: lambda entry: actions.append(entry[0])}]
    audit_hooks.add_listeners(listeners, patches_functions=False)
    enable_events()
    try:
        with warnings.catch_warnings():
            exec(
                "simplefilter('once')",
                {"__file__": traitlets.__file__, "simplefilter": warnings.simplefilter},
            )
            warnings.simplefilter("ignore")
    finally:
        audit_hooks.remove_listeners(listeners)
    assert actions == ["ignore"]


def test_finalizer_that_garbage_collector_calls_is_not_traced():
    class Garbage:
        def __del__(self):
            finalized_texts.append(shlex.quote("text"))

    finalized_texts = []
    gc.collect()
    trace = ExecutionTrace()
    trace.start()
    garbage = Garbage()
    garbage.cycle = garbage
    del garbage
    gc.collect()
    trace.stop()
    assert finalized_texts == ["text"]
    assert "shlex" not in trace.packages


def test_garbage_collector_runs_no_python_callback_that_could_discard_an_interrupt():
    trace_calls(["json"])
    module_names = [getattr(callback, "__module__", None) or "" for callback in gc.callbacks]
    assert not any(name.startswith("nbdag") for name in module_names)


def trace_function(function, module_names):
    trace = ExecutionTrace()
    watch_library_writes(trace, module_names, [])
    trace.start()
    try:
        function()
    finally:
        trace.stop()
    return trace


def test_skipped_library_is_assumed_to_run_only_by_trace_that_expects_it():
    frame = pd.DataFrame({"a": [1, 2]})
    trace_function(frame.transpose, [])  # A trace that does not expect pandas enables its events.
    transpose_code = pd.DataFrame.transpose.__code__
    assert transpose_code in trace_function(frame.transpose, ["pandas"]).code_objects
    trace = trace_function(frame.transpose, ["pandas"])
    assert transpose_code not in trace.code_objects
    assert "pandas" in trace.packages
    assert transpose_code.co_filename in trace.library_files.filenames
    assert "pandas" not in trace_function(list, ["json"]).packages
    for _ in range(2):
        assert "pandas" in trace_function(frame.transpose, ["json"]).packages


@pytest.mark.parametrize(
    ("read_options", "module_name"),
    [
        (lambda: pd.get_option("display.width"), "pandas._config.config"),
        (lambda: repr(np.ones(2)), "numpy._core.arrayprint"),
    ],
)
def test_function_that_reads_options_is_recorded_by_every_trace(read_options, module_name):
    load_integrations()
    for _ in range(3):
        assert module_name in trace_function(read_options, ["pandas"]).library_modules
    assert module_name not in trace_function(list, ["pandas"]).library_modules


def test_runtime_module_that_task_names_is_recorded_again():
    trace_function(lambda: textwrap.indent("text", " "), [])
    trace = trace_function(lambda: textwrap.indent("text", " "), ["textwrap"])
    assert textwrap.indent.__code__ in trace.code_objects
