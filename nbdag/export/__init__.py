"""Exports a notebook as a script, a plain program or an Airflow DAG, and converts ordinary notebooks."""
