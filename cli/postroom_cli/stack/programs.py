"""Installs the servers from conda-forge into a cache, with neither Docker nor root."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from postroom.errors import PostroomError
from postroom_core.runtime.settings import Settings

SERVERS = ("postgresql 18.*", "rabbitmq-server 4.*", "mailpit")


class StackError(PostroomError):
    """A local server could not be installed or started."""


class CacheSettings(Settings, frozen=True):
    cache_dir: Path | None = None


def cache_directory() -> Path:
    if chosen := CacheSettings.read(os.environ).cache_dir:
        return chosen.absolute()
    if os.geteuid() == 0:
        # Under root, PostgreSQL runs as `nobody`, who cannot enter root's home.
        return Path("/var/cache/postroom")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "postroom"


def install(packages: Sequence[str] = SERVERS, announce: Callable[[str], None] = lambda _: None) -> Path:
    """Returns the folder whose bin/ holds the packages' programs. Only the first call needs the network."""
    cache = cache_directory()
    prefix = cache / hashlib.sha256(",".join(packages).encode()).hexdigest()[:12]
    finished = prefix / ".finished"
    if finished.exists():
        return prefix
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            announce(f"Installing {', '.join(packages)} from conda-forge into {cache} (first time only)")
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                # Programs have their own path written into them, so they must be installed in their final place.
                shutil.rmtree(prefix, ignore_errors=True)
                # This needs a thread, because the caller may be inside an event loop already.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _download(packages, prefix, cache / "downloads")).result()
                finished.touch()
    except OSError as error:
        raise StackError(f"cannot install into {cache}: {error.strerror}; set POSTROOM_CACHE_DIR") from None
    finally:
        os.umask(umask)
    return prefix


async def _download(packages: Sequence[str], prefix: Path, downloads: Path) -> None:
    import rattler  # It is large, and only the first run needs it.

    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        reason = " ".join(str(error).split())
        raise StackError(f"could not install {', '.join(packages)} from conda-forge: {reason}") from error
