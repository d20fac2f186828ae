"""A real kernel completes its lazy restores before any request can observe them, and when it is idle."""

import time

from tests.support.kernel import TIMEOUT_SECONDS, KernelDriver

NOTEBOOK = """
    %%task load
    import marking_library, numpy
    numpy.set_printoptions(precision=2)
    pwd = numpy.array([1 / 3])
    %%task show
    2 * pwd
    """


def test_requests_and_idle_time_complete_lazy_restores(tmp_path):
    directory = tmp_path / "site-packages"
    directory.mkdir()
    marker = directory / "imported"
    (directory / "marking_library.py").write_text(f"open({str(marker)!r}, 'w').close()")
    load_source = f"import sys; sys.path.append({str(directory)!r})\n%load_ext nbdag"
    with KernelDriver(tmp_path, load_source) as kernel:
        kernel.run_all(NOTEBOOK)

        def restart_and_restore():
            kernel.restart()
            marker.unlink()
            assert kernel.run_all()[-1].displays == ["array([0.67])"]

        restart_and_restore()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not marker.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert marker.exists()
        assert kernel.execute("print(_, Out[3] is _3 is show)").stdout == "[0.67] True\n"

        restart_and_restore()
        assert "marking_library" in kernel.get_completions("marking_l")

        restart_and_restore()
        assert kernel.execute("pwd").displays == ["array([0.33])"]  # the variable hides the magic

        restart_and_restore()
        assert kernel.execute("print(pwd)", silent=True).stdout == "[0.33]\n"
        assert kernel.get_states() == {"load": "cached", "show": "cached"}


def test_result_after_comm_callback_is_not_reused(tmp_path):
    with KernelDriver(tmp_path) as kernel:
        kernel.write_cells("""
            import comm
            comm.create_comm(target_name="button", comm_id="button").on_msg(lambda _: rows.pop())
            %%task build
            rows = [{"id": index} for index in range(200_000)]
            %%task count
            len(rows)
            """)
        kernel.run_cell(0)
        kernel.run_cell("build")
        message = kernel.client.session.msg("comm_msg", {"comm_id": "button", "data": {}})
        kernel.client.shell_channel.send(message)
        assert kernel.run_cell("count").displays == ["199999"]
        kernel.restart()
        assert kernel.run_all()[-1].displays == ["200000"]


def test_subshell_request_waits_for_lazy_restores(tmp_path):
    directory = tmp_path / "site-packages"
    directory.mkdir()
    (directory / "slow_library.py").write_text("import time; time.sleep(0.2)")
    load_source = f"import sys; sys.path.append({str(directory)!r})\n%load_ext nbdag"
    with KernelDriver(tmp_path, load_source) as kernel:
        kernel.run_all("%%task load\nimport slow_library\nrows = [1]")
        kernel.restart()
        kernel.client.control_channel.send(kernel.client.session.msg("create_subshell_request", {}))
        subshell_id = kernel.client.get_control_msg(timeout=TIMEOUT_SECONDS)["content"]["subshell_id"]
        kernel.run_all()
        request = kernel.client.session.msg("execute_request", {"code": "print(rows)", "silent": False})
        request["header"]["subshell_id"] = subshell_id
        kernel.client.shell_channel.send(request)
        assert kernel.wait_for_output(request["msg_id"]).stdout == "[1]\n"
        assert kernel.get_states() == {"load": "cached"}
