"""What is true: each op in float64, with how far a correct kernel may be from it."""
