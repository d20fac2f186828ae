"""A value that uses the memory of a NumPy array shows a later write to that array, also after a restart."""

import pytest

from tests.support.restore_assertions import assert_restored_exactly

IMPORTS = "import numpy as np, pandas as pd, polars as pl, pyarrow as pa\nfrom PIL import Image\n"
SEPARATORS = "\n", "\n%%task convert\n"


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize(
    "conversion",
    [
        "pa.array(array)[1:]",
        "pa.table({'a': pa.array(array, mask=array == 3)})",
        "pl.DataFrame({'a': array})",
        "pl.Series(array.reshape(2, 2))",
        "pd.Series(pa.array(array), dtype='int64[pyarrow]')",
    ],
)
def test_restored_arrow_data_shares_memory(shell, conversion, separator):
    notebook = f"{IMPORTS}%%task create\narray = np.arange(4){separator}view = {conversion}\n"
    assert_restored_exactly(shell, f"{notebook}---\narray[1] = 987", "'987' in str(view), str(view)[-200:]")
    assert shell.evaluate_literal("'987' in str(view)")


@pytest.mark.parametrize("separator", SEPARATORS)
def test_image_shows_later_write(shell, separator):
    creation = f"array = np.zeros((2, 2), 'u1'){separator}image = Image.fromarray(array)"
    shell.run_all(f"{IMPORTS}%%task create\n{creation}\n---\narray[0, 0] = 9")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("image.getpixel((0, 0))") == 9


def test_image_of_temporary_array_is_restored(shell):
    notebook = f"{IMPORTS}array = np.zeros((2, 2), 'u1')\n%%task convert\nimage = Image.fromarray(array + 1)"
    assert_restored_exactly(shell, f"{notebook}\n---\nsize = image.size", "image.tobytes()")
