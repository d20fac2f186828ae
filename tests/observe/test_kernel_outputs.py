"""Behaviour that needs a real kernel: displays, figures, widgets, magics, `input` and a saved notebook."""

from pathlib import Path

NOTEBOOK = """
    %%task set_up
    %matplotlib inline
    import matplotlib.pyplot as plt
    from IPython.display import clear_output
    %%task draw
    print("before")
    plt.plot([1, 2]); plt.title("text needs fonts"); plt.show()
    plt.plot([2, 1])
    6 * 7
    %%task animate
    for frame in range(2):
        display(frame)
        clear_output(wait=True)
    %%task slider
    import ipywidgets
    display(ipywidgets.IntSlider())
    %%task escape
    !echo hello
    %%task fit
    from sklearn.linear_model import Ridge
    model = Ridge().fit([[0], [1]], [0, 1])
"""


def test_outputs_are_replayed_unless_interactive(kernel):
    first = kernel.run_all(NOTEBOOK)
    assert first[1].displays == ["<image>", "42", "<image>"]
    assert first[2].displays == ["0", "1", "1"]  # the last output is repeated because of `wait=True`
    assert "unseeded" not in first[5].status_lines[-1]
    Path("unrelated.txt").write_text("")
    kernel.cells.append("# saved again")
    kernel.save()
    assert set(kernel.evaluate_literal("__import__('nbdag').current().status().state.tolist()")) == {"ran"}
    kernel.restart()
    second = kernel.run_all()
    assert (second[1].stdout, second[1].displays) == (first[1].stdout, first[1].displays)
    assert second[2].displays == ["0", "1"]
    assert {
        task: kernel.get_reason(task) for task, state in kernel.get_states().items() if state != "cached"
    } == {
        "slider": "shows a live widget",
        "escape": "ran a subprocess",
    }


def test_input_prompt_reruns_task(kernel):
    kernel.write_cells("%%task ask\nname = input()")
    for answer in ("first", "second"):
        kernel.input_replies = [answer]
        kernel.run_cell("ask")
        assert kernel.evaluate_literal("name") == answer


def test_ignore_filter_invalidates_only_tasks_that_warned(kernel):
    def run_all(preceding_cell):
        kernel.restart()
        results = kernel.run_all(f"""
            import warnings, numpy as np
            {preceding_cell}
            %%task loud
            low = np.log(np.zeros(1))
            %%task quiet
            high = np.log(np.ones(1))
        """)
        return "divide by zero" in results[1].stderr, kernel.get_states()

    assert run_all("") == (True, {"loud": "ran", "quiet": "ran"})
    assert run_all("warnings.filterwarnings('ignore', 'other')") == (
        True,
        {"loud": "cached", "quiet": "cached"},
    )
    assert run_all("warnings.filterwarnings('ignore')") == (False, {"loud": "ran", "quiet": "cached"})


def test_removing_ignore_filter_shows_warning(kernel):
    for preceding_cell in ("warnings.filterwarnings('ignore')", ""):
        kernel.restart()
        results = kernel.run_all(
            f"import warnings, numpy as np\n{preceding_cell}\n%%task loud\nlow = np.log(np.zeros(1))"
        )
        assert ("divide by zero" in results[1].stderr) == (not preceding_cell)


def test_error_of_a_formatter_is_shown_on_every_run(kernel):
    cell = "%%task show\nclass Broken:\n    def _repr_html_(self):\n        return 1 / 0\nBroken()"
    for _ in range(2):
        output = kernel.execute(cell)
        assert "ZeroDivisionError" in output.traceback
        assert output.status_lines[-1].endswith("shows a traceback")
