"""The search of one cell: generate, judge, confirm, shrink."""
