"""The names that third-party libraries add to the categories of `nbdag.analysis.name_patterns`.

This module holds only data, so that source code can be analysed without importing its libraries. Each value
holds whitespace-separated regular expressions. Static analysis cannot tell a receiver's type, so a name
applies to every object, whichever library lists it.
"""

from nbdag.analysis import name_patterns as patterns
from nbdag.analysis.extension_points import NamePattern

NAMES_BY_LIBRARY: dict[str, dict[NamePattern, str]] = {
    "boto3": {patterns.NETWORK_TRANSFER: "put_object", patterns.REPEATABLE_CALL: "resource"},
    "cv2": {
        patterns.FILE_READ: "imread",
        patterns.FILE_WRITE: r"imwrite(_\w+)?",
        patterns.CONTENT_READ: r"imread\w*",
        patterns.CONTENT_OVERWRITE: r"imwrite\w*",
    },
    "dotenv": {patterns.REPEATABLE_CALL: "load_dotenv", patterns.VALUE_RETURNING_SETTER: "load_dotenv"},
    "duckdb": {
        patterns.CODE_EVALUATION: "sql",
        patterns.STRING_EVALUATION: "table",
        patterns.VARIABLE_QUERY_MODULE: "duckdb",
    },
    "lightning": {patterns.SEED: "seed_everything"},
    "matplotlib": {
        patterns.FILE_WRITE: "imsave",
        patterns.CONTENT_OVERWRITE: "imsave",
        patterns.LIBRARY_SETTER: "addfont ion ioff switch_backend",
        patterns.PROBABLE_LIBRARY_SETTER: "rc",
        patterns.PROCESS_STATE_CHANGE: r"rcParams\w*",
        patterns.SETTING_READ: "rcParams",
        patterns.STATEFUL_FACTORY: "subplots? figure axes add_subplot gca gcf",
        patterns.PLOTTING: r".*(\b(plt|pylab)\b|\.hist\b|imshow).*",
    },
    "numexpr": {patterns.CODE_EVALUATION: "evaluate"},
    "numpy": {
        patterns.FILE_READ: "loadtxt genfromtxt fromfile",
        patterns.FILE_WRITE: "tofile",
        patterns.NATIVE_DATE_PARSER: "datetime64",
        patterns.PROCESS_STATE_CHANGE: "set_printoptions",
        patterns.MUTATING_METHOD: "fill resize",
        patterns.STATEFUL_FACTORY: "default_rng RandomState Generator",
        patterns.ARGUMENT_RETAINING_CALL: "asarray",
        patterns.VIEW_METHOD: "ravel reshape squeeze transpose view",
    },
    "pandas": {
        patterns.FILE_WRITE: r"to_(csv|excel|feather|hdf|json|parquet|pickle)\w*",
        patterns.DATABASE_READ: r"read_sql\w*",
        patterns.DATABASE_WRITE: "to_sql",
        patterns.NATIVE_DATE_PARSER: "Period Timestamp array_strptime array_to_datetime",
        patterns.CONTENT_OVERWRITE: r"to_(?!hdf|sql)\w*",
        patterns.PROCESS_STATE_CHANGE: r"set_option\w*",
        patterns.SETTING_READ: "options get_option",
        patterns.REPEATABLE_CALL: "get_option",
        patterns.READ_ONLY_METHOD: r"(head|tail|describe|plot|hist|value_counts)\w*",
        patterns.EAGER_FUNCTION: "agg aggregate apply applymap assign pipe sort_index sort_values transform",
        patterns.EAGER_METHOD: "filter map rename where",
        patterns.STRING_EVALUATION: "query",
    },
    "pandasql": {patterns.CODE_EVALUATION: "sqldf"},
    "patsy": {patterns.FORMULA_EVALUATION: r"dmatri\w*"},
    "polars": {patterns.NAMESPACE_ATTRIBUTE: "SQLContext"},
    "pyarrow": {patterns.CONTENT_READ: r"dataset\w*"},
    "pyspark": {patterns.REPEATABLE_CALL: "getOrCreate"},
    "seaborn": {patterns.PLOTTING: r".*\b(sns|seaborn)\b.*"},
    "sklearn": {
        patterns.MUTATING_METHOD: r"(partial_)?fit\w*",
        patterns.ARGUMENT_RETAINING_CALL: "make_pipeline",
        patterns.VIEW_METHOD: "fit",
        patterns.PLOTTING: r".*[a-z]Display\b.*",
    },
    "sqlalchemy": {patterns.REPEATABLE_CALL: "create_engine"},
    "statsmodels": {
        patterns.FORMULA_EVALUATION: "[owg]ls glm gee rlm logit probit poisson mixedlm quantreg from_formula",
        patterns.STRING_EVALUATION: "from_formula",
    },
    "torch": {
        patterns.PROBABLE_LIBRARY_SETTER: r"manual_seed\w*",
        patterns.MUTATING_METHOD: r"load_state\w* step",
    },
    "tqdm": {patterns.LIBRARY_SETTER: "pandas"},
    "yaml": {
        patterns.FILE_OBJECT_MODULE: "yaml",
    },
}
