from packhouse_shared.formats import FORMATS

# Those that are written by their maker's converter.
MAKERS = [name for name, row in FORMATS.items() if row.reader]
