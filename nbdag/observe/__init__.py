"""Observers of what a task reads and changes outside the namespace, such as files and settings."""
