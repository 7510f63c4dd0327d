"""The symbolic executor: runs a frame on symbols and leaves a graph, guards and exits."""
