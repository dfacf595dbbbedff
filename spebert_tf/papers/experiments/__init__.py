"""Grids of runs, statistics and reports."""
