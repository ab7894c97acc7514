from contextlib import asynccontextmanager

from postroom_core.runtime.database import Database


@asynccontextmanager
async def connected(url):
    connection = await Database(url).connect_directly()
    try:
        yield connection
    finally:
        connection.terminate()


async def show(connection, setting):
    return await connection.fetchval("SELECT current_setting($1)", setting)
