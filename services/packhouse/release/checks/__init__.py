"""Each module looks at a plan from one side, and yields findings."""
