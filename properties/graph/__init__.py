"""What is asserted of graphs of several ops."""
