"""Graphs of several ops: what they are, and the chained references that judge them."""
