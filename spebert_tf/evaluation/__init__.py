"""Held-out predictions to calibration, thresholds, suspect labels and the report."""
