"""Answers a line in capitals, on port 8000 of the address in its argument."""

import socket
import sys

listener = socket.create_server((sys.argv[1], 8000))
print("listening", flush=True)
while True:
    with listener.accept()[0] as conn:
        conn.sendall(conn.recv(100).upper())
