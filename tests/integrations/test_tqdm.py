"""A task that calls `tqdm.pandas()` is restored, and the restore adds the same methods to pandas."""

import pandas as pd

from nbdag.observe.process_settings import DefaultSetting, write_setting


def test_restore_installs_progress_methods(shell, request):
    def remove_methods():
        write_setting("tqdm", "pandas", DefaultSetting)

    request.addfinalizer(remove_methods)
    shell.run_all("""
        import pandas as pd
        from tqdm import tqdm
        %%task double
        tqdm.pandas(desc="doubling")
        values = pd.Series([1, 2]).progress_apply(lambda value: value * 2)
        """)
    remove_methods()
    assert not any(hasattr(value, "progress_apply") for value in (pd.Series, pd.Series([1]).groupby([0])))
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"double": "cached"}, shell.get_reason("double")
    output = shell.execute("print(values.progress_apply(abs).tolist())")
    assert (output.stdout, "doubling" in output.stderr) == ("[2, 4]\n", True)


def test_task_whose_progress_bar_is_freed_succeeds_and_is_restored(kernel):
    outputs = kernel.run_all("""
        import gc
        from tqdm.notebook import tqdm
        %%task count
        total = sum(tqdm(range(3), desc="counting"))
        freed_count = gc.collect()
        """)
    assert not outputs[-1].error_name, outputs[-1].error_message
    kernel.restart()
    (text,) = kernel.run_all()[-1].displays
    assert (kernel.get_states(), text[:19]) == ({"count": "cached"}, "counting: 100%| 3/3")
