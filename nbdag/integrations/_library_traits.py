"""The `LibraryTraits` of third-party libraries.

This module holds only data, because observers consult it about source code whose libraries are not imported.
"""

from nbdag.observe.extension_points import LibraryTraits

_TIMESTAMP_WRITERS = """
    aiohttp catboost comm distributed docx ipykernel jupyter_client keras lightgbm
    loguru openpyxl optuna ploomber_core posthog pptx reportlab rich structlog tensorflow tornado tzlocal
    urllib3 xgboost xlsxwriter
"""
_ANY_MODULE = "."
_SEED_HELPER_PACKAGES = ("accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "transformers")
_NATIVE_DATABASE_DRIVERS = (
    "psycopg2",
    "pyodbc",
    "MySQLdb",
    "mariadb",
    "oracledb",
    "cx_Oracle",
    "pymssql",
    "connectorx",
    "adbc_driver_manager",
    "ibm_db",
    "pyspark",
)
_NATIVE_NETWORK_CLIENTS = ("confluent_kafka", "grpc", "pycurl", "zmq")
_DATE_PARSER_PATTERN = r"(?i)\w+\.[\w.]*(date|time|period|parse|array)"
_IDENTIFIER_PATTERN = r"(?<![\w.])[^\W\d]\w*"  # An attribute, such as `log` in `np.log`, is no variable.

TRAITS_BY_PACKAGE = {
    "mpl_toolkits": LibraryTraits(is_stateless=True, required_packages=("matplotlib", "numpy")),
    **dict.fromkeys(_TIMESTAMP_WRITERS.split(), LibraryTraits(timestamp_module_pattern=_ANY_MODULE)),
    **dict.fromkeys(
        ("IPython", "PIL", "networkx", "statsmodels"),
        LibraryTraits(is_stateless=True, timestamp_module_pattern=_ANY_MODULE),
    ),
    **dict.fromkeys(
        _SEED_HELPER_PACKAGES,
        LibraryTraits(
            observed_state_pattern=r"[\w.]+\.(set_seed|seed_everything)$",
            # The clock reads of these packages are ignored, except in a module whose name contains
            # `chat_template`, because a chat template may put the current date into a prompt.
            timestamp_module_pattern=r"(?!.*chat_template)",
        ),
    ),
    **dict.fromkeys(
        ("fsspec", "huggingface_hub"),
        LibraryTraits(has_no_hidden_state=True, timestamp_module_pattern=_ANY_MODULE),
    ),
    **dict.fromkeys(("pint", "plotly", "sympy", "xarray"), LibraryTraits(has_no_hidden_state=True)),
    **dict.fromkeys(_NATIVE_DATABASE_DRIVERS, LibraryTraits(is_native_database_driver=True)),
    **dict.fromkeys(_NATIVE_NETWORK_CLIENTS, LibraryTraits(is_native_network_client=True)),
    "psycopg": LibraryTraits(has_observable_io=True, is_native_database_driver=True, environment_prefix="PG"),
    **dict.fromkeys(("httpx", "httpx2", "requests", "sqlalchemy"), LibraryTraits(has_observable_io=True)),
    **dict.fromkeys(("netCDF4", "rasterio", "pyogrio", "lxml"), LibraryTraits(reads_remote_urls=True)),
    **dict.fromkeys(
        ("loky", "threadpoolctl"), LibraryTraits(has_internal_subprocesses=True, copies_environment=True)
    ),
    **dict.fromkeys(("patsy", "formulaic", "numexpr"), LibraryTraits(variable_pattern=_IDENTIFIER_PATTERN)),
    "arch": LibraryTraits(is_stateless=True, timestamp_module_pattern=r"arch\.univariate\.base"),
    "arrow": LibraryTraits(clock_argument_limits={"arrow.get": 0, "arrow.api.get": 0}),
    "cv2": LibraryTraits(
        deterministic_pattern=r"cv2\.(im(read|write|decode|encode)|cvtColor|resize|flip|rotate|split|merge|Canny"
        r"|Sobel|Laplacian|\w*[bB]lur|filter2D|bilateralFilter|\w*[tT]hreshold|inRange|erode|dilate|morphologyEx"
        r"|getStructuringElement|warp(Affine|Perspective)|(find|draw)Contours|contourArea|boundingRect|absdiff"
        r"|calcHist|equalizeHist|normalize|addWeighted|bitwise_\w+|circle|line|rectangle|putText)$"
    ),
    "dateparser": LibraryTraits(clock_pattern=r"dateparser\.parse"),
    # The parser's clock reads are ignored here, because `integrations/dateutil/partial_date_parsing` detects
    # exactly which parsed values depend on the current date.
    "dateutil": LibraryTraits(has_no_hidden_state=True, timestamp_module_pattern=r"dateutil\.(parser|tz)"),
    "dotenv": LibraryTraits(copies_environment=True, observed_state_pattern=r"dotenv\.[\w.]*load_dotenv"),
    "duckdb": LibraryTraits(
        observed_state_pattern=r"_?duckdb\.", forwards_to_native_code=True, reads_remote_urls=True
    ),
    "h5py": LibraryTraits(
        has_observable_io=True, follows_file_references=True, is_stateless=True, reads_remote_urls=True
    ),
    "joblib": LibraryTraits(
        is_stateless=True,
        has_internal_subprocesses=True,
        copies_environment=True,
        reads_worker_pipes=True,
        timestamp_module_pattern=_ANY_MODULE,
        private_path_fragment="joblib_memmapping_folder",
    ),
    "lifelines": LibraryTraits(
        timestamp_module_pattern=r"lifelines\.fitters",
        clock_pattern=r"lifelines\.utils\.datetimes_to_durations",
    ),
    "matplotlib": LibraryTraits(
        has_observable_io=True,
        is_stateless=True,
        has_internal_subprocesses=True,
        timestamp_module_pattern=_ANY_MODULE,
        creates_plots=True,
        is_plotting_backend=True,
        required_packages=("numpy", "PIL"),
        private_path_fragment="/.cache/matplotlib",
        configuration_magics=("matplotlib", "pylab"),
        default_magic_line="inline",
        observed_state_pattern=r"matplotlib\.[\w.]*(rcParams|style\.use|setp|set_cmap)",
    ),
    "numpy": LibraryTraits(
        has_observable_io=True,
        is_stateless=True,
        observed_state_pattern=r"numpy\.(random\.|set_printoptions|seterr$|set\w+1d|\w+\.at$)",
        date_parser_pattern=_DATE_PARSER_PATTERN,
    ),
    "pandas": LibraryTraits(
        has_observable_io=True,
        is_stateless=True,
        timestamp_module_pattern=_ANY_MODULE,
        required_packages=("numpy", "pyarrow"),
        # pandas rewrites `@name` in a query to `__pd_eval_local_name` before parsing the query.
        variable_pattern=r"__pd_eval_local_(\w+)",
        observed_state_pattern=r"pandas\.[\w.]*((re)?set_option|options)",
        date_parser_pattern=_DATE_PARSER_PATTERN,
    ),
    "pendulum": LibraryTraits(clock_argument_limits={"pendulum.yesterday": 1, "pendulum.tomorrow": 1}),
    "polars": LibraryTraits(
        has_observable_io=True,
        is_stateless=True,
        reads_remote_urls=True,
        environment_prefix="POLARS_",
        observed_state_pattern=r"polars\.[\w.]*Config\.set_(tbl|fmt)_",
        option_variable_prefixes=("POLARS_FMT_", "POLARS_TABLE_WIDTH"),
    ),
    "psutil": LibraryTraits(system_state_pattern=r"psutil\.(?!cpu_count)"),
    "pyarrow": LibraryTraits(has_observable_io=True, is_stateless=True, reads_remote_urls=True),
    "scipy": LibraryTraits(
        has_observable_io=True,
        is_stateless=True,
        required_packages=("numpy",),
        timestamp_module_pattern=r"scipy\.io",
    ),
    "seaborn": LibraryTraits(
        is_stateless=True,
        required_packages=("matplotlib", "numpy", "pandas", "PIL", "pyarrow"),
        extended_packages=("matplotlib",),
        creates_plots=True,
        observed_state_pattern=r"seaborn\.[\w.]*(re)?set",
    ),
    "sklearn": LibraryTraits(
        has_observable_io=True,
        is_stateless=True,
        required_packages=("joblib", "numpy", "scipy"),
        reads_worker_pipes=True,
        observed_state_pattern=r"sklearn\.[\w.]*set_config",
        timestamp_module_pattern=_ANY_MODULE,
        timer_pattern=r"sklearn\.[\w.]*(SearchCV|cross_validate)",
    ),
    "timeago": LibraryTraits(clock_pattern=r"timeago\."),
    "torch": LibraryTraits(
        timestamp_module_pattern=_ANY_MODULE,
        observed_state_pattern=r"torch\.(manual_seed|nn\.(init|utils)\.|cuda\.(empty_cache|synchronize)"
        r"|backends\.cudnn\.(benchmark|deterministic)$|set_grad_enabled|use_deterministic_algorithms)",
    ),
    "tqdm": LibraryTraits(
        is_stateless=True, timestamp_module_pattern=_ANY_MODULE, observed_state_pattern=r"tqdm\.[\w.]*pandas$"
    ),
}
