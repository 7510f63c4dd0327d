"""The reference back end: prints a graph as Python and runs that."""
