"""The bindings of the warp target."""
