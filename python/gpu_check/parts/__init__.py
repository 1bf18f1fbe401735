"""Each part is a function from a `Workspace` to its checks."""
