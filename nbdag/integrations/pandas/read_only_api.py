"""The members of pandas that never mutate their object."""

from nbdag.analysis.read_only_api import READ_ONLY_APIS, ReadOnlyApi

READ_ONLY_ATTRIBUTES = frozenset(
    """
    DataFrame Grouper NA NamedAgg NaT Series T Timedelta Timestamp abs add agg aggregate all any apply assign
    astype at between bfill cat categories clip codes columns concat contains copy corr count cov crosstab
    cummax cummin cumprod cumsum cut date date_range day dayofweek describe diff div dot drop drop_duplicates
    dropna dt dtype dtypes duplicated empty endswith eq equals ewm expanding explode extract ffill fillna
    filter first floor ge get get_dummies groupby gt head hour iat idxmax idxmin iloc index info isin isna
    isnull item items iterrows itertuples join keys kurt last le len loc lower lt map mask max mean median
    melt memory_usage merge min mod mode month mul name names ndim ne nlargest notna notnull nsmallest nunique
    pct_change pipe pivot pivot_table pow prod qcut quantile query rank reindex rename replace resample
    reset_index rolling round sample select_dtypes sem set_index shape shift size skew sort_index sort_values
    split stack startswith std str strftime strip sub sum tail take to_csv to_datetime to_dict to_frame
    to_list to_numeric to_parquet to_string tolist transform unique unstack upper value_counts var where year
    """.split()  # noqa: SIM905
)


def is_column_attribute(value: object, name: str) -> bool:
    """Return whether the attribute `name` of `value` selects a DataFrame column.

    The result is False if a DataFrame, a list or a dict also has an attribute called `name`.
    """
    from pandas import DataFrame

    if not isinstance(value, DataFrame) or name not in value.columns:
        return False
    return not any(hasattr(owner_type, name) for owner_type in (type(value), list, dict))


READ_ONLY_APIS.register(
    "pandas",
    ReadOnlyApi(
        READ_ONLY_ATTRIBUTES,
        mutating_names=frozenset({"inplace", "insert", "isetitem", "out", "pop", "update"}),
        is_column_attribute=is_column_attribute,
        constructor_attributes=frozenset({"DataFrame", "Series", "from_dict", "from_records"})
        | {"columns", "dtypes", "head", "shape", "tail"},
    ),
)
