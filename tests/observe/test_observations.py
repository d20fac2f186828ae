"""Tests of the queries over observations, and of libraries that cannot be observed."""

import os
import random
import sys
from pathlib import Path
from types import ModuleType

import pytest

from nbdag.core.reasons.base import UnknownReason
from nbdag.core.reasons.observation import EnvironmentVariableChanged, FileChanged, IntegrationFailed
from nbdag.core.registry import failed_integrations
from nbdag.observe import observations
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import DATE_PARSE_EVENT, EVENT_TARGETS, EventTarget
from nbdag.observe.process_state import ProcessState
from nbdag.observe.resources import Resource, ResourceType
from nbdag.observe.session import ObservationSession


def observe_source(source):
    session = ObservationSession(ObservationContext("task", [], {}))
    with session:
        exec(source, {"os": os, "Path": Path, "random": random})
    return session.collect_result(ProcessState())


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REGION", "north")
    Path("first").write_text("1")
    Path("second").write_text("2")


def test_observations_list_typed_resources():
    recorded = observe_source(
        "Path('out.txt').write_text(Path('first').read_text() + os.environ['REGION'])"
    ).observations
    resources = observations.list_read_resources(recorded)
    assert [(resource.label, resource.is_setting) for resource in resources] == [
        ("./first", False),
        ("$REGION", True),
    ]
    assert list(observations.get_written_data_digests(recorded)) == [
        Resource(ResourceType.FILE, os.path.abspath("out.txt"))
    ]


def test_merged_observations_detect_change_to_any_item(monkeypatch):
    merged = {}
    for source in ("Path('first').read_text()", "Path('second').read_text(); os.environ['REGION']"):
        observations.merge_observations(merged, observe_source(source).observations)
    signatures = observations.read_path_signatures(merged)
    assert list(observations.find_changes(merged)) == []
    Path("first").write_text("changed")
    Path("second").write_text("changed")
    monkeypatch.setenv("REGION", "south")
    assert observations.read_path_signatures(merged) != signatures
    assert list(observations.find_external_changes(merged)) == [
        FileChanged("first"),
        FileChanged("second"),
        EnvironmentVariableChanged("REGION"),
    ]


def test_observation_of_unknown_observer_is_a_change():
    assert list(observations.find_changes({"future": 1})) == [UnknownReason("future")]


@pytest.mark.parametrize(
    ("target", "error_name"),
    [
        (EventTarget("upgraded", "", "_removed"), "AttributeError"),
        (EventTarget("upgraded._removed", "", "render"), "ModuleNotFoundError"),
    ],
    ids=["attribute", "module"],
)
def test_missing_event_target_makes_library_users_uncacheable(monkeypatch, target, error_name):
    library = ModuleType("upgraded")
    library.__file__ = os.path.join(os.path.dirname(pytest.__path__[0]), "upgraded.py")
    monkeypatch.setitem(sys.modules, "upgraded", library)
    monkeypatch.setitem(EVENT_TARGETS.get_entries(), target, DATE_PARSE_EVENT)
    try:
        (reason,) = observe_source("import upgraded").uncacheable_reasons
        assert reason == IntegrationFailed("upgraded", failed_integrations["upgraded"])
        assert reason.error.startswith(error_name)
        assert observe_source("pass").uncacheable_reasons == []
    finally:
        failed_integrations.pop("upgraded", None)


def test_every_built_in_event_target_exists():
    observe_source(
        "import _interpreters, getpass, multiprocessing, ssl, pandas.io.formats.format, matplotlib.figure"
    )
    observe_source("import dateutil.parser, duckdb, numpy.random, plotly.basedatatypes, sklearn")
    assert failed_integrations == {}
