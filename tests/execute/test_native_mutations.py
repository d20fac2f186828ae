"""A mutation that no checkpoint can locate is attributed to the library objects in the mutated input."""


def test_native_mutation_through_an_alias_is_applied_once(shell):
    mutation = "parts[0].putpixel((0, 0), parts[0].getpixel((0, 0)) + 1)"
    tasks = ["%%task make\nimages = [Image.new('L', (1, 1))]", "%%task select\nparts = images[:1]"]
    shell.run_all(["from PIL import Image", *tasks, f"%%task change\n{mutation}\nunused = 0 + 0"])
    shell.run_cell(shell.edit_cell("+ 0", "+ 10"))
    assert shell.evaluate_literal("images[0].getpixel((0, 0)), parts[0] is images[0]") == (1, True)
