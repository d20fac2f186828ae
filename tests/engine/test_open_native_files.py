"""A write through a native handle does not make the task that opened the handle stale."""

import pytest

# netCDF4 is built against an earlier version of NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")


@pytest.mark.parametrize("header", ["%%task fill", "---"])
def test_dataset_is_opened_once_while_later_cells_write_it(shell, header):
    shell.run_all(f"""
        import netCDF4
        %%task create
        dataset = netCDF4.Dataset("grid.nc", "w")
        dataset.createDimension("x", 3)
        {header}
        dataset.createVariable("height", "i4", ("x",))[:] = [1, 2, 3]
        dataset.sync()
        %%task close
        dataset.close()
        %%task read
        with netCDF4.Dataset("grid.nc") as dataset:
            heights = dataset["height"][:].tolist()
        """)
    assert shell.evaluate_literal("heights") == [1, 2, 3]
