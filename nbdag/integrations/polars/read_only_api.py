"""The members of Polars that never mutate their object."""

from nbdag.analysis.read_only_api import READ_ONLY_APIS, ReadOnlyApi

READ_ONLY_ATTRIBUTES = frozenset(
    """
    DataFrame Series abs add agg all any alias cast cat clip col columns concat contains corr count cov cut
    describe diff dot drop drop_nulls dt dtype dtypes eq equals explode extract fill_null filter first floor
    ge group_by gt head height item join last le len lit log log1p lt max mean median min mod mode mul
    n_unique name ne otherwise over pct_change pipe pivot pow qcut quantile rank rename reshape rolling round
    sample select shape shift skew sqrt std str sub sum tail then to_dict to_frame to_list unique unstack
    value_counts var when with_columns
    """.split()  # noqa: SIM905
)

READ_ONLY_APIS.register("polars", ReadOnlyApi(READ_ONLY_ATTRIBUTES, mutating_names=frozenset({"in_place"})))
