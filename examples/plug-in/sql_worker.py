#!/usr/bin/env python3
"""A RiDE executor for SQL. Each input is a CSV table, named by its local, and the one result is the query's.

It speaks the simplest form of the protocol in docs/executors.md: one answer for each request.
"""

from __future__ import annotations

import base64
import csv
import io
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any


def text_of(block: Any) -> str:
    data = base64.b64decode(block) if isinstance(block, str) else Path(block["path"]).read_bytes()
    return data.decode("utf-8-sig")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def load(database: sqlite3.Connection, table: str, block: Any) -> None:
    header, *rows = filter(None, csv.reader(io.StringIO(text_of(block), newline="")))
    columns = ", ".join(f"{quoted(column)} NUMERIC" for column in header)
    database.execute(f"CREATE TABLE IF NOT EXISTS {quoted(table)} ({columns})")
    names, holes = ", ".join(map(quoted, header)), ", ".join("?" * len(header))
    database.executemany(f"INSERT INTO {quoted(table)} ({names}) VALUES ({holes})", rows)


def run(code: dict[str, Any], closure: dict[str, Any]) -> str:
    query = Path(code["folder"], code["file"]).read_text("utf-8-sig") if code["file"] else code["text"]
    with closing(sqlite3.connect(":memory:")) as database:
        for table, given in zip(code["inputs"], closure["inputs"]):
            # The entries of a gather are parts of one table.
            for block in [entry["block"] for entry in given] if isinstance(given, list) else [given]:
                load(database, table, block)
        values = {**code["params"], **dict(zip(code["variables"], closure["variables"]))}
        cursor = database.execute(query, values)
        result = io.StringIO()
        writer = csv.writer(result, lineterminator="\n")
        writer.writerow(column[0] for column in cursor.description or ())
        writer.writerows(cursor)
    return result.getvalue()


def main() -> None:
    print(json.dumps({"protocol": 1}), flush=True)
    code: dict[str, Any] = {}
    for line in sys.stdin.buffer:
        request = json.loads(line)
        code = request.get("code", code)
        answer: dict[str, Any]
        try:
            answer = {"results": [base64.b64encode(run(code, request["closures"][0]).encode()).decode()]}
        except (sqlite3.Error, csv.Error, OSError, ValueError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
