"""Typed reasons for a task's state, with one module for each subject. `render.reasons` formats them."""
