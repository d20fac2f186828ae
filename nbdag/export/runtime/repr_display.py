"""A shorter `print_result`, for `plain` exports that print no list, dict or set."""


def print_result(value: object) -> None:
    """Print `value` as Jupyter shows the last expression of a cell."""
    if value is not None:
        print(repr(value))
