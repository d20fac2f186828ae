"""PyTorch's global random generators, for the CPU and for CUDA.

Reading the state of CUDA's generators would initialize CUDA. Until CUDA is initialized, PyTorch only queues
calls such as `torch.cuda.manual_seed(0)`, so this module uses the queued calls as the generators' state.
"""

import os
import sys
from typing import Any

from nbdag.observe.extension_points import RANDOM_GENERATORS, RandomGenerator

# A seed up to this value is assumed to come from `manual_seed`, because PyTorch's default seed is a random
# 64-bit number.
MAX_USER_SEED = (1 << 32) - 1
CUDA_SEED_FUNCTION_NAMES = ("manual_seed", "manual_seed_all")


def _convert_to_tensor(state: bytes) -> Any:
    torch = sys.modules["torch"]
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


def _list_queued_seeds(cuda: Any) -> list[tuple[str, int]]:
    """Return the function name and the seed of each queued call that a later call does not override."""
    # private API: torch.cuda:_lazy_seed_tracker.get_calls
    callbacks = [call[0] for call in cuda._lazy_seed_tracker.get_calls() if call]
    # Each callback is a closure of its seed function, and its only closure variable is the seed.
    calls = [
        (callback.__qualname__.partition(".")[0], callback.__closure__[0].cell_contents)
        for callback in callbacks
    ]
    return calls[-1:] if calls and calls[-1][0] == "manual_seed_all" else calls


def _get_cuda_state(cuda: Any) -> tuple[Any, ...]:
    """Return the queued seeds, and the state of each device's generator if CUDA is initialized."""
    if cuda.is_initialized():
        return (), tuple(state.numpy().tobytes() for state in cuda.get_rng_state_all())
    return tuple(_list_queued_seeds(cuda)), ()


def _set_cuda_state(cuda: Any, state: tuple[Any, ...]) -> None:
    queued_seeds, device_states = state
    for function_name, seed in queued_seeds:
        getattr(cuda, function_name)(seed)
    if device_states:
        cuda.init()
        cuda.set_rng_state_all(list(map(_convert_to_tensor, device_states)))


def _was_cuda_seeded(cuda: Any) -> bool:
    seeds = [cuda.initial_seed()] if cuda.is_initialized() else [seed for _, seed in _list_queued_seeds(cuda)]
    return any(seed <= MAX_USER_SEED for seed in seeds)


RANDOM_GENERATORS.register(
    "torch",
    RandomGenerator(
        seed_function_names=("manual_seed", "set_rng_state"),
        get_state=lambda torch: torch.get_rng_state().numpy().tobytes(),
        set_state=lambda torch, state: torch.set_rng_state(_convert_to_tensor(state)),
        reseed=lambda torch: torch.seed(),
        was_seeded=lambda torch: torch.initial_seed() <= MAX_USER_SEED,
    ),
)
RANDOM_GENERATORS.register(
    "torch.cuda",
    RandomGenerator(
        seed_function_names=CUDA_SEED_FUNCTION_NAMES,
        get_state=_get_cuda_state,
        set_state=_set_cuda_state,
        reseed=lambda cuda: cuda.manual_seed_all(int.from_bytes(os.urandom(8))),
        was_seeded=_was_cuda_seeded,
    ),
)
