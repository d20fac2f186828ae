"""The default directories are those of the platform."""

import platformdirs
import pytest

from nbdag.store.directories import _resolve_directory


@pytest.mark.parametrize("xdg_path", [None, "", "/xdg", "relative"])
@pytest.mark.parametrize("home", ["/home/user", "/home/user/", "/"])
def test_default_directories_match_platformdirs(monkeypatch, home, xdg_path):
    monkeypatch.setenv("HOME", home)
    for variable in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        if xdg_path is None:
            monkeypatch.delenv(variable, raising=False)
        else:
            monkeypatch.setenv(variable, xdg_path)
    resolve_uncached = _resolve_directory.__wrapped__
    assert resolve_uncached(None, "cache") == platformdirs.user_cache_dir("nbdag", appauthor=False)
    assert resolve_uncached(None, "data") == platformdirs.user_data_dir("nbdag", appauthor=False)
