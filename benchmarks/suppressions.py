"""Time and peak memory of `postroom suppressions import`, `export` and `undo-import`."""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.servers import servers
from postroom_cli.commands.migrate import upgrade_schema
from postroom_core.runtime.keyring import generate_key
from tests.support.processes import POSTROOM


def measure(label, environ, rows, *arguments):
    started = time.perf_counter()
    process = subprocess.Popen([*POSTROOM, "suppressions", *arguments], env=os.environ | environ)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - started
    print(
        f"{label}: {seconds:.1f} s, {rows / seconds:,.0f} rows/s, {usage.ru_maxrss / 1024:.0f} MiB at most", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with servers() as (postgres, _), tempfile.TemporaryDirectory() as folder:
        asyncio.run(upgrade_schema(postgres.url))
        environ = {"POSTROOM_DATABASE_URL": postgres.url, "POSTROOM_SECRET_KEYS": generate_key()}
        given, exported = Path(folder, "given.csv"), Path(folder, "exported.csv")
        with given.open("w") as file:
            file.write("Email,Reason\n")
            # Scattered, as a real list is: sorted addresses would flatter the index.
            file.writelines(f"user{n * 2654435761 % 2**32}@mail{n % 997}.example.com,bounce\n" for n in range(rows))
        measure("import", environ, rows, "import", given)
        measure("import again", environ, rows, "import", given)
        measure("export", environ, rows, "export", exported)
        with exported.open() as file:
            assert sum(1 for _ in file) == rows + 1
        measure("undo the repeat", environ, rows, "undo-import", "2")
        measure("undo", environ, rows, "undo-import", "1")


if __name__ == "__main__":
    main()
