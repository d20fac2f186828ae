"""The integration for Faker, whose instances share one random generator until `seed_instance` is called."""

from nbdag.integrations import RANDOM_GENERATORS, RandomGenerator

# nbdag detects seeding by wrapping the module-level functions in `seed_function_names`. `Faker.seed` is a
# method and cannot be listed there, so nbdag always assumes that this generator is seeded.
RANDOM_GENERATORS.register(
    "faker.generator",
    RandomGenerator(
        seed_function_names=(),
        get_state=lambda module: module.random.getstate(),
        set_state=lambda module, state: module.random.setstate(state),
        reseed=lambda module: module.random.seed(),
    ),
)
