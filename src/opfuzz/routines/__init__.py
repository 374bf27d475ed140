"""Functions that run inside a worker. They need NumPy, ml_dtypes and their runtime only."""
