"""Loaded into every Python process of a hosted server, before its code.

A snapshot clones each generator's state. This reseeds them when the guest agent asks,
and maps the process's pages in while its copy waits in a pool.
"""

import _socket
import _thread
import importlib.machinery
import importlib.util
import os
import sys


def _reseed() -> None:
    if "random" in sys.modules:
        sys.modules["random"].seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "_ssl" in sys.modules:
        sys.modules["_ssl"].RAND_add(os.urandom(48), 48.0)


def _map_pages() -> None:
    """Maps the code, and the memory that is mostly in use: in gVisor a fault is dear."""
    try:
        import ctypes
    except ImportError:
        return
    libc = ctypes.CDLL(None)
    with open("/proc/self/smaps", "rb") as smaps:
        lines = [line.split() for line in smaps]
    start, size, is_code = 0, 0, False
    for fields in lines:
        if not fields[0].endswith(b":"):
            start, end = (int(address, 16) for address in fields[0].split(b"-"))
            size, is_code = end - start, b"x" in fields[1]
        elif fields[0] == b"Rss:" and (is_code or int(fields[1]) * 2048 >= size):
            # Unlike reading the pages, this can't fault.
            libc.mlock(ctypes.c_void_p(start), ctypes.c_size_t(size))
            libc.munlock(ctypes.c_void_p(start), ctypes.c_size_t(size))


def _serve(agent: _socket.socket) -> None:
    try:
        while order := agent.recv(1):
            if order == b"r":
                _reseed()
            elif order == b"w":
                _map_pages()
            agent.sendall(b"k")
    except OSError:
        pass
    finally:
        agent.close()


def _register() -> None:
    agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        agent.connect("/run/reseed.sock")
        agent.sendall(b"%d\n" % os.getpid())
    except OSError:
        # The agent finds this process unregistered, and snapshots before the start.
        agent.close()
        return
    # A bare thread: it keeps no process alive, and `threading` doesn't list it.
    _thread.start_new_thread(_serve, (agent,))


def _run_hidden_sitecustomize() -> None:
    """Runs the module of this name that this one comes before on the path."""
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [p for p in sys.path if p != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


os.environ.pop("BULKHEAD_BAKING", None)
_register()
_run_hidden_sitecustomize()
