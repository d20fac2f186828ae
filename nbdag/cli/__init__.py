"""The commands that `nbdag`, `%dag` and `dag.main()` share."""
