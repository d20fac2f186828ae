"""Faker's shared generator is an input and an output of the tasks that draw from it."""

NOTEBOOK = """
    from faker import Faker
    Faker.seed(1)
    fake = Faker()
    %%task draw
    names = [fake.name() for _ in range(3)]
    """


def test_seeded_draws_are_restored_with_the_generator_state(shell):
    shell.run_all(NOTEBOOK)
    expected_values = shell.evaluate_literal("names, fake.name()")
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"draw": "cached"}, shell.get_reason("draw")
    assert shell.evaluate_literal("names, fake.name()") == expected_values


def test_earlier_draw_reruns_task(shell):
    shell.run_all(NOTEBOOK)
    names = shell.evaluate_literal("names")
    shell.edit_cell("fake = Faker()", "fake = Faker(); fake.name()")
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal("names[:2]") == names[1:]


def test_generator_is_reseeded_although_its_module_has_no_seed_function():
    import faker.generator

    from nbdag.core.registry import load_integrations
    from nbdag.observe.observers import random_state

    load_integrations()
    faker.Faker.seed(0)
    seeded_state = faker.generator.random.getstate()
    random_state.seeded_modules.add("faker.generator")
    random_state.unseed_generators()
    assert faker.generator.random.getstate() != seeded_state
