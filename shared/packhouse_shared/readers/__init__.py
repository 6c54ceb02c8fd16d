"""Reads what is in a package, without torch and without running it."""
