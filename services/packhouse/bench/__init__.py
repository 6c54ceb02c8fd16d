"""Reads, compares and exports timings."""
