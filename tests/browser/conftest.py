import pytest

from tests.support.jupyterlab import start_jupyterlab


@pytest.fixture(scope="module")  # with session scope, Playwright's event loop would disturb other tests
def lab(tmp_path_factory):
    with start_jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
