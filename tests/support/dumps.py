"""All that a store holds, as text to search."""

import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.dynamodb_server import TABLE
from tests.support.postgres_server import _programs


def of_redis(fleet):
    raw, found = fleet.redis.raw, {}
    reads = {
        b"hash": raw.hgetall,
        b"zset": lambda key: raw.zrange(key, 0, -1),
        b"list": lambda key: raw.lrange(key, 0, -1),
        b"set": raw.smembers,
        b"stream": raw.xrange,
        b"none": lambda key: None,
    }
    for key in raw.scan_iter(f"{fleet.namespace}:*", count=10_000):
        found[f"redis {key.decode()}"] = repr(reads.get(raw.type(key), raw.get)(key))
    return found


def of_folder(folder, pattern="*"):
    """Byte for byte, so what a file only marks as deleted is found too."""
    found = {}
    for one in filter(Path.is_file, Path(folder).rglob(pattern)):
        with suppress(FileNotFoundError):
            found[str(one)] = one.read_bytes().decode("latin-1")
    return found


def of_database(url):
    if url.startswith("sqlite"):
        file = Path(url.removeprefix("sqlite:///"))
        return of_folder(file.parent, f"{file.name}*")
    dump = subprocess.run(
        [_programs() / "pg_dump", url], capture_output=True, text=True, check=True
    )
    return {f"postgresql {part[:24]}": part for part in dump.stdout.split("\nCOPY ")}


def of_dynamodb(server):
    items = server.db.scan(TableName=TABLE)["Items"]
    return {f"dynamodb {one['pk']['S']} {one['sk']['S']}": repr(one) for one in items}


def places_with(marker, dump):
    """PostgreSQL dumps bytes in hexadecimal."""
    forms = (marker, marker.encode().hex())
    return sorted(place for place, text in dump.items() if any(f in place + text for f in forms))
