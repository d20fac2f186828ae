"""Skipping the empty flushes of a kernel's streams changes neither the outputs nor the user's own flushes."""

from tests.support.kernel import KernelDriver


def test_buffered_text_precedes_result_and_status_line(tmp_path):
    message_types = []
    with KernelDriver(tmp_path) as kernel:
        kernel.client.execute_interactive(
            "%%task a\nprint('text', end='')\n2",
            output_hook=lambda message: message_types.append(message["msg_type"]),
        )
    output_types = [name for name in message_types if name not in ("status", "execute_input")]
    assert output_types == ["stream", "execute_result", "display_data"]


def test_user_code_gets_original_flush_method(tmp_path):
    source = "import sys\nprint('flush' in vars(sys.stdout), 'flush' in vars(sys.stderr))"
    with KernelDriver(tmp_path) as kernel:
        assert kernel.execute(f"%%task a\n{source}").stdout == "False False\n"
        assert kernel.execute(source).stdout == "False False\n"
