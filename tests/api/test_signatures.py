"""`help` and IPython's `?` can show the signature of each public function."""

import inspect

import pytest

import nbdag

FUNCTIONS = [
    function
    for owner in (nbdag, nbdag.Dag, nbdag.Task)
    for _, function in inspect.getmembers(owner, inspect.isfunction)
    if function.__module__.startswith("nbdag")
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_signature_evaluates_without_type_checking_imports(function):
    assert inspect.signature(function).return_annotation is not inspect.Signature.empty
