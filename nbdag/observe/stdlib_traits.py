"""The `LibraryTraits` of standard modules, and of nbdag itself."""

from nbdag.observe.extension_points import LibraryTraits

_STATELESS_MODULES = """
    pathlib glob io json pickle csv heapq bisect pprint gc re asyncio tempfile
    traceback zipfile tarfile gzip bz2 compression lzma math itertools functools collections operator
    copy
"""
_SYSTEM_STATE_PATTERN = r"\w+\.(f?statvfs|getloadavg|getppid|getrusage|sysconf$)"
_OS_TIMER_PATTERN = r"\w+\.times$"

TRAITS_BY_PACKAGE = {
    **dict.fromkeys(_STATELESS_MODULES.split(), LibraryTraits(is_stateless=True)),
    **dict.fromkeys(("ctypes", "uuid"), LibraryTraits(has_internal_subprocesses=True)),
    **dict.fromkeys(
        ("posix", "nt"),
        LibraryTraits(
            is_stateless=True, system_state_pattern=_SYSTEM_STATE_PATTERN, timer_pattern=_OS_TIMER_PATTERN
        ),
    ),
    **dict.fromkeys(("cProfile", "profile"), LibraryTraits(variable_pattern=r"[^\W\d]\w*")),
    "builtins": LibraryTraits(is_stateless=True, date_parser_pattern=r"builtins\.getattr$"),
    "datetime": LibraryTraits(is_stateless=True),
    "decimal": LibraryTraits(observed_state_pattern=r"decimal\.getcontext\.(prec|rounding)"),
    "email": LibraryTraits(
        clock_pattern=r"email\.utils\.make_msgid",
        clock_argument_limits={"email.utils.formatdate": 0, "email.utils.localtime": 0},
    ),
    # This directory holds the sockets through which a process communicates with its own workers.
    "multiprocessing": LibraryTraits(private_path_fragment="/pymp-"),
    "nbdag": LibraryTraits(observed_state_pattern=r"nbdag\."),
    "os": LibraryTraits(
        is_stateless=True,
        observed_state_pattern=r"os\.environ",
        system_state_pattern=_SYSTEM_STATE_PATTERN,
        timer_pattern=_OS_TIMER_PATTERN,
    ),
    "random": LibraryTraits(is_stateless=True, observed_state_pattern=r"random\."),
    "resource": LibraryTraits(system_state_pattern=_SYSTEM_STATE_PATTERN),
    "shutil": LibraryTraits(is_stateless=True, system_state_pattern=r"shutil\.disk_usage"),
    "subprocess": LibraryTraits(is_stateless=True, copies_environment=True),
    "sys": LibraryTraits(observed_state_pattern=r"sys\.((path|argv)\b|std(out|err)\.)"),
    "time": LibraryTraits(
        is_stateless=True,
        timer_pattern=r"time\.(perf_counter|monotonic|process_time|thread_time)",
        clock_argument_limits={
            "time.time": 0,
            "time.time_ns": 0,
            "time.localtime": 0,
            "time.gmtime": 0,
            "time.ctime": 0,
            "time.asctime": 0,
            "time.strftime": 1,
            "time.clock_gettime": 1,
        },
    ),
    "timeit": LibraryTraits(is_stateless=True, timer_pattern=r"timeit\."),
    "urllib": LibraryTraits(is_stateless=True, observed_state_pattern=r"urllib\.request\.urlretrieve$"),
    "warnings": LibraryTraits(observed_state_pattern=r"warnings\.(warn|filterwarnings|simplefilter)"),
}
