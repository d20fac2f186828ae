"""The names of libraries and of their functions that `nbdag export` and `nbdag convert` recognize.

This module holds only data, so that source code can be analysed without importing its libraries. A pattern
matches the last component of a dotted name, unless its comment says otherwise.
"""

from nbdag.analysis.extension_points import NamePattern

# The following names concern figures.

PYPLOT_MODULES = ("matplotlib.pyplot", "pylab")
# These functions return a figure, alone or as the first element of a tuple.
FIGURE_FACTORY = NamePattern("figure Figure subplots subplot_mosaic gcf")
# These calls return a figure or its axes, whose methods draw.
DRAWING_SURFACE_FACTORY = NamePattern(
    r"axes gca subplot\w* add_subplot add_axes twin[xy] \w*plot \w+Grid", FIGURE_FACTORY
)
AXES_FACTORY_METHOD = NamePattern("add_subplot add_axes gca twin[xy]")
# These functions draw a figure, although their names do not contain "plot".
IMPLICIT_PLOT = NamePattern(r"dendrogram scatter_matrix parallel_coordinates andrews_curves venn\d")
# These members of a plotting library draw nothing.
NON_DRAWING_MEMBER = NamePattern(
    r"get\w* imread colormaps cm rc\w* style close load_dataset \w*(palette|_style|_context)"
)
# These are the import paths of calls that return only a handle to what they draw.
DRAWING_CALL = NamePattern(
    r"(matplotlib\.pyplot|pylab|seaborn)\..+ "
    r".+\.(plot(\.\w+)?|hist|boxplot|imshow) sklearn\..+Display\.from_\w+"
)
CHART_NOUNS = {
    "histogram": NamePattern(r"hist(plot|2d)? displot distplot"),
    "scatter": NamePattern(r"scatter(plot|3D)?"),
    "bar_chart": NamePattern("barh? barplot countplot"),
    "box_plot": NamePattern("box(plot)?"),
    "density": NamePattern("kde(plot)? density"),
    "contours": NamePattern(r"contour\w*"),
    "heatmap": NamePattern("heatmap matshow pcolormesh"),
    "image": NamePattern("imshow"),
    "error_bars": NamePattern("errorbar"),
    "pie_chart": NamePattern("pie"),
    "dendrogram": NamePattern("dendrogram"),
    "regression": NamePattern("regplot lmplot"),
    "pair_grid": NamePattern("pairplot scatter_matrix"),
    "categorical_chart": NamePattern("catplot"),
    "surface": NamePattern("plot_surface plot_trisurf"),
    "wireframe": NamePattern("plot_wireframe"),
    "shapes": NamePattern("add_patch"),
    "lines": NamePattern("plot(3D)? semilog[xy] loglog"),
}
TITLE_SETTER = NamePattern("title set_title suptitle")
X_LABEL_SETTER = NamePattern("xlabel set_xlabel")
Y_LABEL_SETTER = NamePattern("ylabel set_ylabel")

# The following names concern a cell's result.

# These are the import paths of functions that return None or a status.
SIDE_EFFECT_FUNCTION = NamePattern(
    r"""
    .+\.(\w*seed|set_option|set_printoptions|set_config|load_dotenv|simplefilter|filterwarnings)
    matplotlib\.(pyplot\.)?(rc|close|use|style\.use|rcParams\.update) seaborn\.set\w* logging\.(?!get)\w+
    os\.(chdir|makedirs|mkdir|remove|rename) sys\.path\.(append|insert) time\.sleep (json|pickle)\.dump
    numpy\.(random\.shuffle|save\w*) random\.shuffle
    """
)
FRAME_WRITER_METHOD = NamePattern("to_(csv|excel|feather|json|parquet|pickle)")
# A cell that ends in one of these calls on a variable, such as `df.head()`, only previews that variable and
# computes no new result.
PREVIEW_CALL = NamePattern(
    r"head tail sample describe len type list fit (fit_)?transform predict\w* value_counts DataFrame keys"
)
# These methods return a DataFrame, an array, an estimator or a number, whatever their receiver is.
ARRAY_METHOD = NamePattern(
    r"head tail describe value_counts fit (fit_)?transform predict\w* score mean std subplots"
)
# These members of DataFrames, arrays and estimators may be, or may return, built-in containers or classes.
CONTAINER_MEMBER = NamePattern(
    r"""
    tolist to_(list|dict) get_params cross_validate keys items groups indices named_steps steps categories_
    \w*(params|results|estimators|transformers)_ \w*split nonzero where histogram\w* meshgrid (load|fetch)_\w+
    """
)
# These names suggest a pandas DataFrame in a notebook that does not import pandas.
FRAME_PRODUCER = NamePattern(
    "as_frame to_pandas to_dataframe fetch_openml load_dataset fetchdf sql_autopandas"
)
# These names suggest categorical data in pandas.
CATEGORY_PRODUCER = NamePattern(r"q?cut Categorical\w* category")
# Importing one of these modules has no effect on code that does not name what is imported.
INERT_MODULE = NamePattern(r"(numpy|pandas|scipy|matplotlib)(\.\w+)* sklearn(\.(?!experimental)\w+)*")

# A notebook that extends `sys.path` is assumed not to shadow these packages, so an export may move their
# imports above the change to `sys.path`.
COMMON_PACKAGE = NamePattern("matplotlib numpy pandas scipy seaborn sklearn statsmodels torch")

# The following names concern the cost of a call.

# These calls take less time than storing their result would.
TRIVIAL_CALL = NamePattern(
    r"""
    array asarray arange linspace zeros ones full eye empty reshape ravel flatten transpose astype tolist
    DataFrame Series Index Categorical Timestamp date_range from_(arrays|tuples|product) make_pipeline
    head tail rename set_index reset_index get_params set_params get_feature_names\w* round drop
    cycler remove unlink mkdir makedirs
    """
)
# These calls summarize or reshape data, and are assumed to be quick.
INSPECTION_CALL = NamePattern(
    r"""
    describe info value_counts n?unique size mean median std var min max sum prod cumsum corr cov quantile
    any all arg(min|max|sort) idx(min|max) n(largest|smallest) sort_(values|index) rank is(na|null|in)
    not(na|null) dropna fillna (un)?stack pivot(_table)? crosstab melt groupby agg(regate)? first last
    merge concat\w* [hv]stack reindex swaplevel to_(frame|dict|numpy|list|string) toarray dot where
    decode select_dtypes duplicated drop_duplicates shift diff [bf]fill query
    """
)
# The classes of these packages do no work in their constructors.
ESTIMATOR_PACKAGE = NamePattern("sklearn xgboost lightgbm")
# The functions of these packages are quick on small data.
ARRAY_PACKAGE = NamePattern("numpy pandas")
SIZE_KEYWORD = NamePattern(r"n k n_\w+ num\w* size shape periods steps epochs max_iter")
# The argument of these calls is a random seed.
GENERATOR_FACTORY = NamePattern("default_rng RandomState Random")

# The following names are used to name tasks.

# A call that matches suggests the verb of a task's name. The first matching verb is used.
TASK_VERBS = {
    "load": NamePattern(r"(read_|load|fetch_)\w* genfromtxt"),
    "query": NamePattern("run_sql"),
    "download": NamePattern(r"urlretrieve urlopen download\w*"),
    "cross_validate": NamePattern(r"cross_val\w* (learning|validation)_curve"),
    "cluster": NamePattern("fit_predict linkage"),
    "train": NamePattern("train (partial_)?fit"),
    "split": NamePattern("train_test_split"),
    "apply": NamePattern("fit_transform"),
    "save": NamePattern(r"(save|write)\w* dump to_(csv|parquet|json|excel|pickle|sql|feather)\w*"),
    "evaluate": NamePattern(r"\w*(score|_error) classification_report confusion_matrix evaluate"),
    "predict": NamePattern(r"predict\w*"),
    "merge": NamePattern(r"merge\w* concat"),
    "clean": NamePattern("dropna fillna drop_duplicates"),
    "pivot": NamePattern("pivot(_table)? crosstab"),
    "group": NamePattern(r"groupby\w*"),
    "aggregate": NamePattern("agg(regate)?"),
    "resample": NamePattern("resample"),
    "generate": NamePattern(
        r"make_(?!pipeline|column|scorer|union)\w+ rand\w* standard_normal normal uniform"
    ),
}
# If a cell draws a chart and calls one of these functions, such as `roc_curve`, the function's name is
# suggested as the topic in the task's name.
CHARTED_FUNCTION = NamePattern(r"\w+_curve confusion_matrix \w+_importance silhouette_samples")
# A cell that makes only these calls creates a figure, and draws nothing in it.
EMPTY_FIGURE_CALL = NamePattern("figure subplots? add_subplot axes print_result")
# The key is the topic of a statement that makes a matching call. The first matching topic is used.
TABLE_OPERATION_CALLS = {
    "pivot_tables": NamePattern("pivot(_table)? crosstab melt"),
    "grouping": NamePattern("groupby agg(regate)? q?cut"),
    "joins": NamePattern(r"merge\w* concat"),
}
TOPIC_CALLS = {
    **TABLE_OPERATION_CALLS,
    "data_frames": NamePattern("DataFrame"),
    "series": NamePattern("Series"),
    "arrays": NamePattern("array asarray arange linspace zeros ones"),
    "files": NamePattern("open seek tell"),
    "dates": NamePattern("datetime timedelta str[fp]time"),
    "types": NamePattern("type isinstance getattr"),
    "iterators": NamePattern("iter zip enumerate reversed"),
}

# The following names concern effects between Airflow tasks.

# These packages, and these members of `os` and `sys`, are assumed to use a file or a database only in calls
# that the exporter detects in the source, such as `pandas.read_csv(path)`.
SELF_CONTAINED_MODULE = NamePattern(
    r"""
    abc asyncio bisect collections copy csv dataclasses datetime decimal enum fractions functools glob hashlib
    heapq itertools json logging math operator pathlib pickle pprint random re statistics string textwrap time
    traceback types typing uuid warnings zoneinfo os\.(path|environ|getenv|getpid|getcwd|listdir) sys
    nbdag\.export numpy pandas polars scipy sklearn statsmodels xgboost lightgbm matplotlib seaborn tqdm yaml
    """
)
# These are the import paths of functions that return plain data, which holds no reference to a database
# connection that was passed as an argument.
DATA_READER = NamePattern(r"(pandas|polars)\.(read_\w+|DataFrame|json_normalize) numpy\.(as)?array")
# These calls may write a file, but the exporter does not infer that file's name from the source.
INDIRECT_FILE_WRITE = NamePattern(
    r"ExcelWriter HDFStore PdfPages (open_)?memmap (sym|hard)link_to (copy|move)_into"
)
# These methods write a file if they are given an argument.
OPTIONAL_FILE_WRITE = NamePattern("to_(html|latex|markdown|xml|stata|orc|string|iceberg)")
# An Airflow export transfers some process-wide settings from one task to the next. These two patterns match
# the import paths of the functions that change such a setting, and of the members that are assigned to change
# one.
TRANSFERRED_SETTER = NamePattern(
    r"""
    (decimal|dotenv|logging|matplotlib|numpy|pandas|random|seaborn|sklearn|warnings|nbdag)\..+
    os\.(chdir|environ\.\w+) torch\.(cuda\.)?manual_seed\w* transformers\.set_seed
    """
)
TRANSFERRED_OPTION = NamePattern(
    r"(decimal|logging)\..+ os\.environ sys\.(path|argv) pandas\.options\..+ .+\.rcParams"
)
