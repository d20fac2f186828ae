"""Shapely geometries keep the state that their own pickles omit."""

import shapely


def test_restored_geometry_keeps_its_precision_grid(shell):
    shell.run_all("""
        import shapely
        grid = shapely.set_precision(shapely.box(0, 0, 2, 2), 0.5)
        %%task clip
        region = grid.intersection(shapely.box(0, 0, 1, 1))
        """)
    expression = "region.wkt, region.intersection(shapely.box(0, 0, 0.7, 0.7)).area"
    expected = shell.evaluate_literal(expression)
    shell.restart()
    shell.run_all()
    assert (shell.get_states(), shell.evaluate_literal(expression)) == ({"clip": "cached"}, expected)


def test_mutation_of_many_geometries_is_undone_without_pickling_them(shell, monkeypatch):
    make = "%%task make\npoints = [shapely.Point(index, 0) for index in range(20_000)]"
    move = "%%task move\npoints[7] = shapely.Point(points[7].x + 1, 0)"
    shell.run_all(["import shapely", make])
    pickled_points = []
    reduce_point = shapely.Point.__reduce__
    monkeypatch.setattr(
        shapely.Point, "__reduce__", lambda point: pickled_points.append(point) or reduce_point(point)
    )
    shell.execute(move, "move")
    shell.execute(move.replace("+ 1", "+ 2"), "move")
    assert (shell.evaluate_literal("points[7].x"), len(pickled_points)) == (9, 0)
