"""Intervals and paired tests over per-row statistics: one row of a matrix for each dataset row."""
