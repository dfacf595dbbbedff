"""What may be promised: thresholds, familiarity, intervals, shares and suspect labels."""
