import numpy as np

import nbdag

dag = nbdag.Dag()


@dag.task
def scores():
    return {"tree": np.array([0.5, 0.75]), "line": np.array([0.25, 0.5])}


@dag.task(outputs=["best", "names"])
def ranking(scores):
    return max(scores, key=lambda name: scores[name].sum()), set(scores)


@dag.task(final=True)
def summary(best, names, prefix="best"):
    return f"{prefix}: {best} of {sorted(names)}"
