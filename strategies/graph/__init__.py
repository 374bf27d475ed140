"""Graphs of several ops: free ones, near misses of what compilers fuse, and smaller ones."""
