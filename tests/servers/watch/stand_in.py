"""stand_in.py [--port N] --plan JSON: a synthetic server process, with sockets as the plan says.

The plan maps each port to `llama`, `tls`, `loading`, `failing`, `silent` or `foreign`.
"""

import json
import os
import socket
import ssl
import sys
import threading

LLAMA = {"/health": {"status": "ok"}, "/props": {"model_path": "/m/a.gguf"}, "/slots": []}


def answer(connection, manner):
    if manner == "foreign":
        connection.sendall(b"\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\n")
        return
    if manner == "tls":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(os.environ["CERTIFICATE"])
        connection = context.wrap_socket(connection, server_side=True)
        request = connection.recv(4096)
    else:
        request = os.read(connection.fileno(), 4096)  # unlike recv, this counts in /proc/PID/io
    path = request.split()[1].decode()
    status = {"loading": 503, "failing": 500}.get(manner, 200 if path in LLAMA else 404)
    body = {"error": {"message": "Loading model"}} if manner == "loading" else LLAMA.get(path)
    with connection:
        connection.sendall(f"HTTP/1.0 {status} X\r\n\r\n{json.dumps(body)}".encode())


def serve(listener, manner):
    while manner != "silent":
        with listener.accept()[0] as connection:
            try:
                answer(connection, manner)
            except (OSError, IndexError):
                continue


plan = json.loads(sys.argv[sys.argv.index("--plan") + 1])
listeners = {socket.create_server(("127.0.0.1", int(port))): how for port, how in plan.items()}
for pair in listeners.items():
    threading.Thread(target=serve, args=pair, daemon=True).start()
print("listening", flush=True)
threading.Event().wait()
