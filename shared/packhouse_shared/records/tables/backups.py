from sqlalchemy import Column, Table, Text

from packhouse_shared.records.tables.base import metadata

# Each backup is noted here before it is made. Records that lack its id don't descend from it.
backups = Table("backups", metadata, Column("id", Text, primary_key=True))
