"""A restored figure keeps its aliases with other figures, other values and the task's inputs."""

from tests.observe.differential import DifferentialCase, assert_matches_plain_python, parametrize_cases

PLT = "import matplotlib as mpl, matplotlib.pyplot as plt\n"
DRAW = "fig, ax = plt.subplots(); (line,) = ax.plot([1, <N>]); plt.close(fig)\n"
FIGURE_CASES = {
    "artists of one figure": DifferentialCase(
        DRAW,
        preceding_cells=PLT,
        following_cell="out = ax.figure is fig, ax.lines[0] is line, line.get_ydata()",
        notebook_only=True,
    ),
    "a norm shared by two figures": DifferentialCase(
        "norm, figs = mpl.colors.Normalize(0, <N>), [mpl.figure.Figure() for _ in 'ab']\n"
        "images = [figure.subplots().imshow([[1]], norm=norm) for figure in figs]",
        preceding_cells=PLT,
        following_cell="out = [image.norm is norm for image in images], norm.vmax",
        notebook_only=True,
    ),
    "a colorbar": DifferentialCase(
        f"{DRAW}image = ax.imshow([[0, <N>]]); bar = fig.colorbar(image)",
        preceding_cells=PLT,
        following_cell="out = [bar.vmax]; image.set_clim(0, 20); out += [bar.vmax]\n"
        "bar.norm.vmax = 9; out += [bar.vmax]",
        notebook_only=True,
    ),
    "a list created by the task": DifferentialCase(
        f"early = [<N>]\n{DRAW}late = [2]; line.notes = early, late",
        preceding_cells=PLT,
        following_cell="out = line.notes[0] is early, line.notes[1] is late, early",
        notebook_only=True,
    ),
    "an input": DifferentialCase(
        f"{DRAW}line.notes = notes",
        preceding_cells=f"{PLT}notes = [<N>]",
        following_cell="out = line.notes is notes, notes",
        notebook_only=True,
    ),
    "a function of the notebook": DifferentialCase(
        f"{DRAW}ax.xaxis.set_major_formatter(lambda x, _: f'{{x}} {{unit}} <N>')",
        preceding_cells=f"{PLT}unit = 'm'",
        following_cell="unit = 'km'; out = ax.xaxis.get_major_formatter()(1)",
        notebook_only=True,
    ),
}


@parametrize_cases(FIGURE_CASES)
def test_restored_figure_keeps_aliases(case, run_source):
    assert_matches_plain_python(case, run_source)
