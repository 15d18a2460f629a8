"""Uses every generator at its start, and again for each line that it reads."""

import json
import os
import random
import ssl
import sys
import time
import uuid


def draw():
    return {
        "random": str(random.random()),
        "uuid4": str(uuid.uuid4()),
        "RAND_bytes": ssl.RAND_bytes(16).hex(),
        "urandom": os.urandom(16).hex(),
    }


at_start = draw()
for _ in sys.stdin:
    print(json.dumps({"at_start": at_start, "now": draw(), "unix_time": time.time()}), flush=True)
