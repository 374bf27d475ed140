"""A whole run: it schedules slices on jobs, and keeps what they find. It imports no framework."""
