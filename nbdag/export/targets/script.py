"""The `script` target: a module that uses the decorator API."""

from collections.abc import Iterator

from nbdag.core.options import DEFAULT_OPTIONS, CachePolicy
from nbdag.export.function_codegen import build_decorator_options, generate_function, generate_section_comment
from nbdag.export.module_codegen import (
    ExportOptions,
    build_module,
    generate_display_setup,
    generate_globals_comment,
    generate_parameters_dict,
)
from nbdag.export.plan.plan import ExportPlan, PlanStep
from nbdag.export.source_editing import format_bracketed_list, format_literal, indent_code, make_unique_name

CACHE_COMMENT = "# What a task returns is cached, and `dag.run(task)` gives its result."
PLAIN_OPTION_COMMENT = "# A function with `plain=True` is not cached, and runs every time."


def generate_script(plan: ExportPlan, export_options: ExportOptions) -> str:
    arguments = ["params=PARAMETERS"] if plan.parameters else []
    arguments.append("folder=FOLDER")
    dag_source = format_bracketed_list("dag = nbdag.Dag(", arguments)
    has_plain_steps = not all(step.block.node.is_task for step in plan.steps)
    comments = [
        CACHE_COMMENT,
        PLAIN_OPTION_COMMENT if has_plain_steps else "",
        generate_globals_comment(plan),
    ]
    main_source = f"{generate_display_setup(plan)}\ndag.main()".lstrip()
    body = [
        generate_parameters_dict(plan),
        "\n".join([*filter(None, comments), dag_source]),
        *(source for step in plan.steps for source in _generate_functions(step, plan)),
        f'if __name__ == "__main__":\n{indent_code(main_source)}',
    ]
    usage = "Run this file (see --help), or import it and call `dag.run()`."
    return build_module(plan, export_options, usage, "import nbdag", body).render_source()


def _generate_functions(step: PlanStep, plan: ExportPlan) -> Iterator[str]:
    yield generate_section_comment(step)
    yield generate_function(step, plan, [_generate_decorator(step, plan)], unset_defaults=True)
    if step.options.map and step.prints_result and step.dataflow.binds_result:
        function_name = make_unique_name(f"print_{step.name}", plan.used_names)
        yield f"@dag.task(plain=True)\ndef {function_name}({step.name}):\n    print_result({step.name})"


def _generate_decorator(step: PlanStep, plan: ExportPlan) -> str:
    # In the decorator API, `def b(a)` implies `deps=["a"]` if `a` is a task. `b` would then be skipped
    # whenever `a` is skipped, or whenever `a` is a branch that does not choose `b`. If `a` declares
    # `outputs`, the parameter is an ordinary variable and implies no `deps`. A branch or a skippable step
    # therefore declares `outputs`.
    explicit_outputs = step.options.branch or (step.skip_condition.is_skippable and not step.options.map)
    options = build_decorator_options(step, plan, explicit_outputs)
    for option in type(step.options).__match_args__:
        value = getattr(step.options, option)
        if value != getattr(DEFAULT_OPTIONS, option) and option not in ("outputs", "bash", "script"):
            options[option] = _to_option_literal(option, value)
    if not step.block.node.is_task:
        options["plain"] = True
    elif step.dataflow.outputs_contain_code:
        # The task's outputs may hold classes, or functions that read module globals. The task is not cached,
        # because a function that is unpickled from the cache would read its own copy of those globals, and
        # not the module's current values.
        options |= {"cache": CachePolicy.OFF.value}
        options.pop("ttl", None)
        options.pop("version", None)
    arguments = [f"{option}={format_literal(value)}" for option, value in options.items()]
    return format_bracketed_list("@dag.task(", arguments) if arguments else "@dag.task"


def _to_option_literal(option: str, value: object) -> object:
    match value:
        case tuple() if option == "map":
            return ":".join(value)
        case tuple():
            return list(value)
        case float():
            return f"{value:f}".rstrip("0").rstrip(".") + "s"
        case str():
            return str(value)
    return value
