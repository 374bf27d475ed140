"""What the compilers share for the op `graph`: writing its program, and running that."""
