"""The floor for durable steps, one synced insert each and nothing else: COUNT DATABASE."""

import sqlite3
import sys

database = sqlite3.connect(sys.argv[2], isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE steps (total)")
for total in range(int(sys.argv[1])):
    database.execute("INSERT INTO steps VALUES (?)", [total + 1])
print(*database.execute("SELECT max(total) FROM steps").fetchone())
