"""Observes the worker processes of a `DataLoader` like those of a process pool."""

from nbdag.observe.process_pool_patches import WORKER_LOOP_MODULES

# private API: torch.utils.data._utils.worker:_worker_loop
WORKER_LOOP_MODULES.register("torch.utils.data._utils.worker", True)
