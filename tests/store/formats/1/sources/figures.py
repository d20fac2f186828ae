# %%
import matplotlib.pyplot as plt

# %%
# task: plot
figure, axes = plt.subplots(figsize=(2, 1), dpi=40)
axes.plot([1, 2, 3], [2, 4, 8])
axes.set_title("growth")
plt.show()
