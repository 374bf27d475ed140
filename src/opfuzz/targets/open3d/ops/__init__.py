"""The bindings of the open3d target."""
