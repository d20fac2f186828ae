"""The categories of names, with the entries that libraries add to them."""

import subprocess
import sys

import pytest

from nbdag.analysis import name_patterns
from nbdag.analysis.extension_points import NamePattern


@pytest.mark.parametrize(
    ("category", "members", "non_members"),
    [
        ("FILE_READ", "open ZipFile read_csv loadtxt", "read reader loads"),
        ("FILE_WRITE", "to_csv savefig write_text sink_parquet tofile", "to_numpy write dumps"),
        ("POSSIBLE_FILE_WRITE", "to_csv to_sql write connect mkdir", "to_numpy read_csv"),
        ("CONTENT_OVERWRITE", "to_netcdf imwrite savez", "to_hdf to_sql"),
        ("OPAQUE_IO", "subprocess.run os.remove shutil.copy", "os.getcwd run"),
        ("LIBRARY_SETTER", "set set_option basicConfig manual_seed_all ion", "set_index get_config user"),
        ("PROCESS_STATE_CHANGE", "manual_seed rcParams filterwarnings", "set_title setdefault"),
        ("MUTATING_METHOD", "append fit_transform sort set_params", "sort_values fillna set_index"),
        ("PLOTTING", "plt.show df.plot.bar df.hist RocCurveDisplay.from_estimator", "df.history split"),
    ],
)
def test_category_matches_whole_names(category, members, non_members):
    pattern = getattr(name_patterns, category)
    assert list(filter(pattern.matches, f"{members} {non_members}".split())) == members.split()


def test_no_category_matches_empty_name():
    patterns = [value for value in vars(name_patterns).values() if isinstance(value, NamePattern)]
    assert {pattern.matches("") for pattern in patterns} == {False}


@pytest.mark.parametrize("category", ["STRING_EVALUATION", "NAMESPACE_ATTRIBUTE"])
def test_category_used_as_set_has_only_literal_names(category):
    assert {name.isidentifier() for name in getattr(name_patterns, category).alternatives} == {True}


def test_library_names_load_without_importing_libraries():
    program = """
import sys
from nbdag.analysis.name_patterns import FILE_WRITE
assert FILE_WRITE.matches("to_parquet")
from nbdag.integrations._library_names import NAMES_BY_LIBRARY
assert not NAMES_BY_LIBRARY.keys() & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
