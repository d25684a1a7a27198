"""Inside the guest: answers each request that appears in /out/requests, in /out/NAME.json."""

import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

OUT = Path("/out")


def run(script):
    # Files, not pipes, which a process left in the background would hold open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        command = ["timeout", "-k", "5", "180", "bash", "-ec", script]
        status = subprocess.call(command, cwd="/", stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        out.seek(0)
        err.seek(0)
        return [status, *(file.read().decode(errors="replace") for file in (out, err))]


def get(path):
    """Ask the daemon. Starting curl for each poll would take a large share of the guest."""
    try:
        with socket.create_connection(("127.0.0.1", 9478), 20) as daemon:
            daemon.sendall(f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1:9478\r\n\r\n".encode())
            head, _, body = daemon.makefile("rb").read().decode().partition("\r\n\r\n")
    except OSError as error:
        return [1, "", str(error)]
    return [0, body, ""] if head.split()[1:2] == ["200"] else [1, "", head]


if __name__ == "__main__":
    while True:
        for request in (OUT / "requests").iterdir():
            verb, argument = json.loads(request.read_text())
            request.unlink()
            if verb == "stop":
                raise SystemExit
            reply = OUT / f"{request.name}.part"
            reply.write_text(json.dumps({"run": run, "get": get}[verb](argument)))
            reply.rename(reply.with_suffix(".json"))
        time.sleep(0.1)
