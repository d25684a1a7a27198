"""A stand-in for any server, which runs under the name that it is copied to.

It listens at $LISTEN (addresses, separated by spaces), and answers as an idle llama-server does.
Each request's path and key go to standard output. It ends when its standard input does.
"""

import json
import os
import socket
import sys
import threading

PAGES = {"/health": {"status": "ok"}, "/props": {"model_path": "m.gguf"}, "/slots": []}
IP_FREEBIND = 15


def listen(address):
    host, _, port = address.rpartition(":")
    listener = socket.socket(socket.AF_INET if host else socket.AF_UNIX)
    if host:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
    listener.bind((host, int(port)) if host else address)
    listener.listen()
    return listener


def serve(listener):
    while True:
        with listener.accept()[0] as connection:
            try:
                answer(connection)
            except (OSError, IndexError):
                continue


def answer(connection):
    request = connection.recv(4096).decode(errors="replace")
    path, key = request.split()[1], request.partition("Bearer ")[2].partition("\r")[0]
    print(path, key, flush=True)
    status = 200 if path in PAGES else 404
    connection.sendall(f"HTTP/1.0 {status} -\r\n\r\n{json.dumps(PAGES.get(path))}".encode())


for place in os.environ.get("LISTEN", "").split():
    threading.Thread(target=serve, args=(listen(place),), daemon=True).start()
print("ready", flush=True)
sys.exit(int(sys.stdin.read() or 0))
