"""The run-time support of exported Airflow DAG files. Only `pipeline` imports Airflow."""
