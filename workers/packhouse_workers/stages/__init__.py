"""What a child process runs: capture, convert, verify and run."""
