"""The `plain` target: a `main` function that calls the tasks in order, without nbdag or IPython."""

import ast
from collections import Counter
from collections.abc import Iterator

from nbdag.export import runtime
from nbdag.export.cells.kernel_rewrites import unwrap_printed_value
from nbdag.export.function_codegen import (
    build_signature,
    generate_function,
    generate_run_state_arguments,
    generate_section_comment,
)
from nbdag.export.imports import Import
from nbdag.export.module_codegen import (
    ExportOptions,
    build_module,
    generate_display_setup,
    generate_globals_comment,
    generate_parameters_dict,
    wrap_in_chdir,
)
from nbdag.export.plan.late_binding import DEFERRED_NODE_TYPES
from nbdag.export.plan.plan import RESERVED_NAMES, ExportPlan, PlanStep
from nbdag.export.plan.result_repr_inference import are_results_shown_as_repr
from nbdag.export.runtime_inlining import inline_runtime
from nbdag.export.source_editing import (
    INDENT,
    MAX_LINE_CHARACTERS,
    format_bracketed_list,
    format_keyword_arguments,
    format_literal,
    indent_code,
    make_unique_name,
)
from nbdag.integrations import _export_names as library_names

PRINT_RESULT_IMPORT = Import(f"{runtime.__name__}.display", "print_result")
SHORT_PRINT_RESULT_IMPORT = Import(f"{runtime.__name__}.repr_display", "print_result")


def generate_plain_program(plan: ExportPlan, export_options: ExportOptions) -> str:
    default_entries = [
        *(["**PARAMETERS"] if plan.parameters else []),
        *(f"{format_literal(name)}: None" for name in plan.date_parameters),
    ]
    defaults = (
        format_bracketed_list("{", default_entries, "}", depth=2) if plan.date_parameters else "PARAMETERS"
    )
    call = "main()"
    if default_entries:
        call = format_bracketed_list("main(**parse_arguments(", [defaults], "))", depth=1)
    body = [generate_parameters_dict(plan), generate_globals_comment(plan)]
    for step in plan.steps:
        body += [generate_section_comment(step), generate_function(step, plan, _generate_decorators(step))]
    body += [_MainFunctionBuilder(plan).generate_source(), f'if __name__ == "__main__":\n{indent_code(call)}']
    usage = "Run this file, or import it and call `main()`."
    module = build_module(plan, export_options, usage, "import contextlib", body)
    imports = module.sections[0][0]
    display_imports = {item for item in imports if item.module == PRINT_RESULT_IMPORT.module}
    prints_only_results = display_imports == {PRINT_RESULT_IMPORT}
    has_categories = any(map(library_names.CATEGORY_PRODUCER.matches, plan.used_names))
    if prints_only_results and not has_categories and are_results_shown_as_repr(plan):
        imports[:] = [SHORT_PRINT_RESULT_IMPORT if item == PRINT_RESULT_IMPORT else item for item in imports]
    is_needed_by_case = {
        "category": has_categories,
        "isgenerator": any(map(_defines_function_or_generator, plan.steps)),
    }
    omitted_cases = [case for case, is_needed in is_needed_by_case.items() if not is_needed]
    return inline_runtime(module, plan.global_names, omitted_cases).render_source()


def _defines_function_or_generator(step: PlanStep) -> bool:
    """Return whether a top-level statement of `step` creates a function, a class or a generator expression.

    If no step does, the embedded `print_result` omits its code for printing functions and generators.
    """
    nodes = (
        unwrap_printed_value(value) if (value := getattr(node, "value", None)) else node
        for node in step.block.tree.body
    )
    return any(isinstance(node, DEFERRED_NODE_TYPES) for node in nodes)


def _generate_decorators(step: PlanStep) -> list[str]:
    options = step.options
    decorators = []
    if options.retries:
        delay_argument = f", delay={options.retry_delay:g}" if options.retry_delay else ""
        decorators.append(f"@with_retries({options.retries}{delay_argument})")
    if options.timeout:
        decorators.append(f"@with_timeout({options.timeout:g})")
    return decorators


def _list_reads(step: PlanStep) -> list[str]:
    return [*step.dataflow.inputs, *step.dataflow.header_reads]


class _MainFunctionBuilder:
    """Generates `main`, which holds the notebook's variables and calls each step's function."""

    def __init__(self, plan: ExportPlan) -> None:
        self.plan = plan
        self.reserved_names = {*RESERVED_NAMES, *(step.function_name for step in plan.steps)}
        self.run_variable = make_unique_name("run", plan.used_names)
        self.parameters_variable = make_unique_name("parameters", plan.used_names)
        self.continues_after_failure = any(step.options.trigger for step in plan.steps)
        # A task with `trigger=` can read a variable that a step bound before that step failed.
        # `recovered_outputs` holds a (writing step, variable) pair for each variable that such a task reads.
        self.recovered_outputs = {
            (writer, name)
            for step in plan.steps
            if step.options.trigger
            for name, writers in step.skip_condition.writers.items()
            for writer in writers
        }

    def generate_source(self) -> str:
        plan = self.plan
        read_counts = Counter(name for step in plan.steps for name in _list_reads(step))
        lines = self.generate_prologue(set(read_counts))
        for step in plan.steps:
            if comment := generate_section_comment(step):
                lines.append(f"\n{comment}" if lines else comment)
            read_counts.subtract(_list_reads(step))
            lines.append(
                self.generate_step(step, {name for name in step.dataflow.outputs if read_counts[name]})
            )
        if self.continues_after_failure:
            lines.append(f"{self.run_variable}.exit_if_failed()")
        arguments = f"**{self.parameters_variable}" if plan.parameters or plan.date_parameters else ""
        statements = [generate_display_setup(plan), wrap_in_chdir("\n".join(lines) or "pass")]
        body = "\n".join(['"""Run every step in order."""', *filter(None, statements)])
        return f"def main({arguments}):\n{indent_code(body)}"

    def generate_prologue(self, read_names: set[str]) -> list[str]:
        """Bind the parameters and dates in `read_names`, and create the run state if a step needs it."""
        plan = self.plan
        kwargs = self.parameters_variable
        lines = []
        parameter_names = [parameter.name for parameter in plan.parameters if parameter.name in read_names]
        if parameter_names:
            lines.append(f"{kwargs} = PARAMETERS | {kwargs}")
            for name in parameter_names:
                lines.append(f"{self.get_variable_name(name)} = {kwargs}[{format_literal(name)}]")
        if date_names := [name for name in plan.date_parameters if name in read_names]:
            targets = ", ".join(date_names) if len(date_names) > 1 else f"[{date_names[0]}]"
            arguments = [f"{kwargs}.get({format_literal(name)})" for name in date_names]
            lines.append(format_bracketed_list(f"{targets} = parse_schedule_dates(", arguments, depth=2))
        has_conditions = any(step.skip_condition.is_skippable or step.options.branch for step in plan.steps)
        if self.continues_after_failure or has_conditions:
            lines.append(f"{self.run_variable} = RunState()")
            unbound_names = {name for step in plan.steps for name in step.dataflow.possibly_unbound_inputs}
            unbound_names |= {name for _, name in self.recovered_outputs}
            unbound_names -= {*parameter_names, *date_names}
            lines += [f"{self.get_variable_name(name)} = UNSET" for name in sorted(unbound_names)]
        return lines

    def get_variable_name(self, name: str) -> str:
        """Return the local variable for `name`, renamed if it would shadow a name that `main` uses."""
        if name == "_":
            return make_unique_name("last_result", self.plan.used_names)
        return (
            make_unique_name(f"{name}_result", self.plan.used_names) if name in self.reserved_names else name
        )

    def generate_step(self, step: PlanStep, later_reads: set[str]) -> str:
        """Generate the call of `step`, inside its conditions and its failure handler if it has any."""
        depth = 3 if self.continues_after_failure else 2
        is_tracked = step.skip_condition.is_tracked
        code = self.generate_call(step, later_reads, depth + 1 if is_tracked else depth)
        if is_tracked:
            code = f"if {self.generate_skip_check(step, depth + 1)}:\n{indent_code(code)}"
        if self.continues_after_failure:
            code = (
                f"with {self.run_variable}.catch_failure({format_literal(step.name)}):\n{indent_code(code)}"
            )
        return "\n".join([code, *self.generate_recoveries(step)])

    def generate_recoveries(self, step: PlanStep) -> Iterator[str]:
        for name in step.dataflow.outputs:
            if (step.name, name) in self.recovered_outputs and name in step.block.names.writes:
                variable = self.get_variable_name(name)
                arguments = [format_literal(step.name), step.function_name, format_literal(name), variable]
                yield format_bracketed_list(
                    f"{variable} = {self.run_variable}.recover_output(", arguments, depth=2
                )

    def generate_skip_check(self, step: PlanStep, depth: int) -> str:
        arguments = [format_literal(step.name), *generate_run_state_arguments(step)]
        arguments += format_keyword_arguments(rule=step.options.trigger and step.options.trigger.value)
        if step.options.when:
            arguments.append(f"when=lambda: {self.generate_condition(step.options.when, step)}")
        return format_bracketed_list(f"{self.run_variable}.should_run(", arguments, depth=depth)

    def generate_condition(self, when: str, step: PlanStep) -> str:
        """Return the expression `when` with its variables renamed to the locals of `main`."""
        for node in ast.walk(tree := ast.parse(when)):
            if isinstance(node, ast.Name) and node.id in step.dataflow.header_reads:
                node.id = self.get_variable_name(node.id)
        return ast.unparse(tree)

    def generate_call(self, step: PlanStep, later_reads: set[str], depth: int) -> str:
        """Call the function of `step`, and assign the outputs that are in `later_reads`."""
        signature = build_signature(step, self.plan)
        options = step.options
        retained_names = later_reads.intersection(step.dataflow.outputs)
        if options.branch and signature.result:
            retained_names.add(signature.result)
        targets = [
            self.get_variable_name(name) if name in retained_names else "_" for name in signature.returns
        ]
        assignment_prefix = f"{', '.join(targets)} = " if retained_names else ""
        inputs = [self.get_variable_name(name) for name in signature.parameters[bool(options.map) :]]
        if options.map:
            item = make_unique_name("item", self.plan.used_names)
            item_function = f"lambda {item}: {step.function_name}({', '.join([item, *inputs])})"
            arguments = [
                item_function if inputs else step.function_name,
                self.get_variable_name(options.map[1]),
            ]
            if step.prints_result:
                return format_bracketed_list("print_result(map_over(", arguments, "))", depth)
            return format_bracketed_list(f"{assignment_prefix}map_over(", arguments, depth=depth)
        if (
            len(targets) > 1
            and retained_names
            and len(f"{INDENT * depth}{assignment_prefix}{step.function_name}(") > MAX_LINE_CHARACTERS
        ):
            target_lines = "".join(f"{INDENT}{target},\n" for target in targets)
            code = f"(\n{target_lines}" + format_bracketed_list(
                f") = {step.function_name}(", inputs, depth=depth
            )
        else:
            code = format_bracketed_list(f"{assignment_prefix}{step.function_name}(", inputs, depth=depth)
        if options.branch:
            arguments = [
                format_literal(step.name),
                self.get_variable_name(str(signature.result)),
                format_literal(list(step.branch_targets)),
            ]
            code += "\n" + format_bracketed_list(
                f"{self.run_variable}.record_choice(", arguments, depth=depth
            )
        return code
