import pytest

from nbdag.kernel.session import get_current_session
from nbdag.widgets import panel_values
from nbdag.widgets.task_panel import build_task_details


def list_sections(task, output_name=None):
    sections = build_task_details(get_current_session(), task, output_name)["sections"]
    return [(section["heading"], section["bundles"][0]["data"]["text/plain"]) for section in sections]


@pytest.fixture
def mutated_rows(shell):
    shell.run_all("""
        %%task make
        rows = [1]
        print("made")
        %%task grow
        rows.append(2)
    """)


def test_panel_shows_output_without_later_mutations(mutated_rows):
    assert list_sections("make") == [("Shown", "made\n"), ("rows", "[1]")]
    assert build_task_details(get_current_session(), "grow")["inputs"] == [{"name": "rows", "source": "make"}]


def test_panel_shows_large_output_with_mutation_note_until_selected(mutated_rows, monkeypatch):
    monkeypatch.setattr(panel_values, "LARGE_VALUE_BYTES", 0)
    assert list_sections("make")[1] == ("rows", "[1, 2]")
    assert (
        build_task_details(get_current_session(), "make")["sections"][1]["note"]
        == "list of 2, since mutated by grow"
    )
    assert list_sections("make", "rows")[0] == ("rows", "[1]")


def test_panel_shows_error_first_and_no_sections_for_pending_task(shell):
    shell.run_all("%%task bad\nprint('before')\n1 / 0\n%%task later\n1")
    (heading, error), output_section = list_sections("bad")
    assert heading == "Error" and "ZeroDivisionError" in error and output_section == ("Shown", "before\n")
    assert "Traceback" not in error
    assert list_sections("later") == []


def test_panel_tolerates_value_whose_getattr_raises(shell):
    shell.run_all("""
        %%task odd
        class Odd:
            def __getattr__(self, name): raise RuntimeError(name)
        odd = Odd()
    """)
    assert [
        output["name"] for output in build_task_details(get_current_session(), "odd", "odd")["outputs"]
    ] == ["Odd", "odd"]
