"""The records that only the API reads and writes. The shared `records` has the tables, and the rules."""
