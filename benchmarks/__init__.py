"""Comparisons with peers and reproductions of the papers. Not installed."""
