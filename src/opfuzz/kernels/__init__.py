"""A user's own functions as targets."""
