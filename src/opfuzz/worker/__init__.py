"""Targets run in worker processes, so that a crash or a hang is an ordinary failure."""
