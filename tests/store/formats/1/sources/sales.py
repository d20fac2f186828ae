# %% tags=["parameters"]
region = "eu"

# %%
# task: load
amounts = [1, 2, 3]

# %%
# task: label
title = region.upper()

# %%
# task: audit when="region == 'us'"
raise ValueError("the audit failed")

# %%
# task: report deps=audit trigger=none_failed
print(title, sum(amounts))
