"""The members of NumPy that never mutate their object."""

from nbdag.analysis.read_only_api import READ_ONLY_APIS, ReadOnlyApi

READ_ONLY_ATTRIBUTES = frozenset(
    """
    T abs add all any argmax argmin argsort asarray astype clip concat copy cov cumprod cumsum diff dot dtype
    empty floor isfinite isin isnan item log log1p max mean median min mod nanmax nanmean nanmin nanstd
    nansum nbytes ndim nonzero pow prod quantile reshape round select shape size split sqrt stack std sum
    take tolist unique unstack var where
    """.split()  # noqa: SIM905
)

READ_ONLY_APIS.register(
    "numpy", ReadOnlyApi(READ_ONLY_ATTRIBUTES, mutating_names=frozenset({"out"}), has_positional_outputs=True)
)
