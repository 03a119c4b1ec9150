"""What `Workspace` and `Run` do with runs."""
