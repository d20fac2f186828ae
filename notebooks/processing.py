"""Split and scale the diabetes data. `training.ipynb` runs this file as a task.

It sees the notebook's `diabetes` and `test_size`, and the names that it binds are the task's outputs.
"""

from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

features, target = diabetes.drop(columns="target"), diabetes["target"]
X_train, X_test, y_train, y_test = train_test_split(features, target, test_size=test_size, random_state=0)

# The scaler learns from the training rows alone, so that nothing leaks from the test rows.
scaler = StandardScaler().fit(X_train)
X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)
