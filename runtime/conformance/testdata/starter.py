"""Answers each line with what came of every way to start a program."""

import ctypes
import errno
import json
import os
import subprocess
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
# If an exec works, the missing program is its only failure.
MISSING = "/no-such-program"


def fork():
    if os.fork() == 0:
        os._exit(0)
    os.wait()


def execveat():
    argv = (ctypes.c_char_p * 2)(b"x", None)
    libc.execveat(-100, MISSING.encode(), argv, None, 0)
    raise OSError(ctypes.get_errno(), "")


def outcome(way):
    try:
        way()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def in_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(outcome(lambda: os.execv(MISSING, ["x"]))))
    thread.start()
    thread.join()
    return results[0]


for _ in sys.stdin:
    ways = {
        "subprocess": lambda: subprocess.run(["true"], check=True),
        "posix_spawn": lambda: os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0),
        "fork": fork,
        "execve": lambda: os.execv(MISSING, ["x"]),
        "execveat": execveat,
    }
    print(json.dumps({name: outcome(way) for name, way in ways.items()} | {"thread": in_thread()}), flush=True)
