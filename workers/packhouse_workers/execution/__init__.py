"""Where work runs: job loops and sandboxed child processes."""
