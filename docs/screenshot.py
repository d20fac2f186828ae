"""Capture the README's screenshot in JupyterLab. Run `python -m docs.screenshot` in the project root."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.support.jupyterlab import start_jupyterlab

CELLS = (
    "%load_ext nbdag\nimport time\n\nimport numpy as np\nimport pandas as pd",
    "%dag",
    """%%task load_sales
rng = np.random.default_rng(0)
count = 2_000_000
sales = pd.DataFrame({
    "store": rng.integers(0, 6, count),
    "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 365, count), "D"),
    "amount": rng.gamma(2, 20, count).round(2),
})""",
    """%%task load_stores
stores = pd.DataFrame({"city": pd.Categorical(["Oslo", "Lima", "Pune", "Graz", "Kobe", "Cork"])})""",
    """%%task join
orders = sales.join(stores, on="store")""",
    """%%task by_city
cities = orders.groupby("city").agg(
    orders=("amount", "size"), revenue=("amount", "sum"), basket=("amount", "mean"), latest=("day", "max")
).nlargest(4, "revenue")
cities""",
    """%%task forecast parallel
time.sleep(9)  # simulates a slow model
trend = orders.groupby("day").amount.sum().rolling(28).mean()""",
    """%%task report
print(f"{cities.index[0]} leads; expect {trend.iloc[-1]:,.0f} a day")""",
)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        start_jupyterlab(Path(directory)) as lab,
        lab.open_notebook(
            *CELLS, device_scale_factor=2, viewport={"width": 1340, "height": 1200}
        ) as notebook,
    ):
        notebook.run_all()
        notebook.expect_states(report="ran")
        notebook.restart_kernel()
        notebook.run_all()
        notebook.edit_cell(5, CELLS[5].replace("nlargest(4", "nlargest(5"))
        notebook.run_cell(5)
        notebook.edit_cell(6, CELLS[6].replace("28", "14"))
        notebook.locate_node("join").click()
        expect(notebook.panel).to_contain_text("Cork")
        notebook.run_cell(6)
        notebook.graph.scroll_into_view_if_needed()
        expect(notebook.locate_node("forecast")).to_contain_text("0:05")
        notebook.page.mouse.move(0, 0)
        notebook.graph.screenshot(path=Path(__file__).with_name("images") / "graph.png")


if __name__ == "__main__":
    main()
