"""Cursor paging. The cursor is the last row's key, so a page costs the same however far in it is."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Column, Connection, RowMapping, Select

from packhouse_shared.rest import Item, Page


def page(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    key: Column[Any],
    limit: int,
    cursor: str | int | None,
    item: Callable[[RowMapping], Item],
    *,
    ascending: bool = False,
) -> Page[Item]:
    """`query` must select `key`. By default the highest key, which is the newest, comes first."""
    if cursor:
        query = query.where(key > cursor if ascending else key < cursor)
    query = query.order_by(key if ascending else key.desc()).limit(limit + 1)
    rows = connection.execute(query).mappings().all()
    following = str(rows[limit - 1][key]) if len(rows) > limit else None
    return Page(items=[item(row) for row in rows[:limit]], next_cursor=following)
