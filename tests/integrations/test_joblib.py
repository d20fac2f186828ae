"""A value that holds a `joblib.Memory` is stored, as an HDBSCAN clusterer or a cached pipeline does."""


def test_memory_does_not_prevent_reuse(shell):
    shell.run_all("""
        import joblib
        memory = joblib.Memory(None)
        %%task create
        options = {"memory": joblib.Memory(None, verbose=0), "size": memory.cache(len)("ab")}
        %%task read
        size = options["size"]
        """)
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"create": "cached", "read": "cached"}
