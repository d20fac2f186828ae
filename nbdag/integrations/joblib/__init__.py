"""The integration for joblib, whose default back end is a process pool of its own."""

from nbdag.observe.process_pool_patches import POOL_CLASSES, PoolClass
from nbdag.serialization.round_trip_trust import EXACTLY_PICKLING_CLASSES

POOL_CLASSES.register("joblib.externals.loky.process_executor", PoolClass("ProcessPoolExecutor", ("submit",)))
# The pickle of a `Memory` omits only its creation time, from which verbose messages count the elapsed time.
EXACTLY_PICKLING_CLASSES.register(("joblib", "Memory"), True)
