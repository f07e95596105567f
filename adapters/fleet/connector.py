"""Runs procrastinate's queries on the store's own connection, and so in its transactions."""

from typing import Any, LiteralString

from procrastinate.connector import BaseConnector
from psycopg.rows import dict_row

from sakshi.adapters.storage.database import Connection, Database


class Connector(BaseConnector):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def execute_query_all_async(
        self, query: LiteralString, **arguments: Any
    ) -> list[dict[str, Any]]:
        def fetch(db: Connection) -> list[dict[str, Any]]:
            return db.cursor(row_factory=dict_row).execute(query, arguments).fetchall()

        return self._database.run("use the queue in", fetch)

    async def execute_query_one_async(
        self, query: LiteralString, **arguments: Any
    ) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)
