"""Built-in plans, which are also the examples."""
