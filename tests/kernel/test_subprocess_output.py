"""A task's stored outputs include what its subprocesses and its native code printed."""

from tests.support.kernel import KernelDriver

NOTEBOOK_SOURCE = """
import ctypes, multiprocessing, os
%%task shell cache=on
_ = os.system("echo from shell")
%%task forked cache=on
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(print, ["from fork"])
del pool
%%task native cache=on
_ = ctypes.CDLL(None).write(1, b"from C\\n", 7)
"""


def test_subprocess_output_stays_in_its_cell_when_run_and_restored(tmp_path, monkeypatch):
    # With this variable set, ipykernel does not forward descriptors 1 and 2.
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    expected = ["", "from shell\n", "from fork\n", "from C\n"]
    with KernelDriver(tmp_path) as kernel:
        assert [output.stdout for output in kernel.run_all(NOTEBOOK_SOURCE)] == expected
        kernel.restart()
        assert [output.stdout for output in kernel.run_all()] == expected
        assert set(kernel.get_states().values()) == {"cached"}


def test_native_output_that_ipykernel_has_read_but_not_copied_is_stored(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    # ipykernel's thread calls `os.read`, whose replacement delays each copy. The empty line starts that call.
    source = """
import ctypes, os, time
def read_slowly(descriptor, size, read=os.read):
    return (read(descriptor, size), time.sleep(0.3))[0]
vars(os)["read"] = read_slowly
os.write(1, b"\\n")
time.sleep(0.1)
%%task first cache=on
time.sleep(0)
%%task native cache=on
_ = ctypes.CDLL(None).write(1, b"from C\\n", 7), time.sleep(0.1)
"""
    with KernelDriver(tmp_path) as kernel:
        kernel.run_all(source)
        kernel.restart()
        assert kernel.run_all()[-1].stdout == "from C\n"
        assert kernel.get_states()["native"] == "cached"
