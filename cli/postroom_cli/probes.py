"""Serves /metrics, /healthz and /readyz from their own thread, so that they answer while a process drains."""

import asyncio
import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings, SettingError

STUCK_SECONDS = 10


@contextmanager
def serve_probes(runtime: Runtime) -> Iterator[None]:
    settings, loop = runtime.settings(NetworkSettings), asyncio.get_running_loop()

    def loop_answers() -> bool:
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        return answered.wait(STUCK_SECONDS)

    class Handler(BaseHTTPRequestHandler):
        timeout = STUCK_SECONDS

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest())
                case "/healthz":
                    self._report({"event_loop": loop_answers()})
                case "/readyz":
                    checks = {name: check() for name, check in runtime.readiness.copy().items()}
                    self._report(checks | {"running": bool(checks) and not runtime.stopping.is_set()})
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Try /metrics, /healthz or /readyz.\n")

        def _report(self, checks: dict[str, bool]) -> None:
            status = HTTPStatus.OK if all(checks.values()) else HTTPStatus.SERVICE_UNAVAILABLE
            self._answer(status, "application/json", json.dumps(checks).encode())

        def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Requests are not logged, because scrapes would flood the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up would otherwise put a traceback among the JSON lines."""

    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        server = Server((settings.host, settings.metrics_port), Handler)
    except OSError as error:
        problem = f"cannot listen on POSTROOM_HOST and POSTROOM_METRICS_PORT ({settings.metrics_port})"
        raise SettingError(f"{problem}: {error.strerror}; port 0 picks a free one") from None
    threading.Thread(target=server.serve_forever, args=(0.1,), name="probes", daemon=True).start()
    log.info("probes_listening", port=server.server_address[1])
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
