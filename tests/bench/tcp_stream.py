"""Two ranks under srun send each other BYTES at once: tcp_stream.py HOST PORT BYTES

Rank 0 prints the median milliseconds until both have everything. The first turn only warms up.
"""

import os
import socket
import statistics
import sys
import threading
import time

TURNS = 4


def connect(host: str, port: int) -> socket.socket:
    if os.environ["SLURM_PROCID"] == "0":
        with socket.create_server((host, port)) as server:
            server.settimeout(30)
            return server.accept()[0]
    for _ in range(100):
        try:
            return socket.create_connection((host, port))
        except ConnectionRefusedError:
            time.sleep(0.1)
    sys.exit(f"nothing listens at {host}:{port}")


def exchange(link: socket.socket, outgoing: bytes, incoming: bytearray) -> float:
    began = time.perf_counter()
    sender = threading.Thread(target=link.sendall, args=[outgoing])
    sender.start()
    if link.recv_into(incoming, len(incoming), socket.MSG_WAITALL) < len(incoming):
        sys.exit("the stream ended early")
    sender.join()
    return time.perf_counter() - began


def main() -> None:
    size = int(sys.argv[3])
    outgoing, incoming = b"\1" * size, bytearray(size)
    with connect(sys.argv[1], int(sys.argv[2])) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        seconds = []
        for _ in range(TURNS):
            for _ in range(2):  # a barrier
                exchange(link, b"\1", bytearray(1))
            seconds.append(exchange(link, outgoing, incoming))
        times = f"{statistics.median(seconds[1:]):20.6f}".encode()
        theirs = bytearray(len(times))
        exchange(link, times, theirs)
    if os.environ["SLURM_PROCID"] == "0":
        print(1000 * max(float(times), float(theirs)))


if __name__ == "__main__":
    main()
