"""A contention study measures what a workload and some traffic cost each other."""
