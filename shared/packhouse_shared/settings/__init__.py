"""Every setting, each read from a PACKHOUSE_* variable."""
