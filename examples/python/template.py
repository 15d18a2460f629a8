"""Build a template once, and run a project of this computer's in a sandbox that is made from it.

It needs BULKHEAD_URL, and an admin key in BULKHEAD_API_KEY.
"""

import tempfile
from pathlib import Path

from bulkhead import Bulkhead, Sandbox

templates = Bulkhead().templates
templates.put("reports", pip=["tabulate"], env={"PYTHONDONTWRITEBYTECODE": "1"})
templates.wait("reports")

with tempfile.TemporaryDirectory() as folder, Sandbox.create("reports", metadata={"job": "stock"}) as sandbox:
    Path(folder, "stock.csv").write_text("bolts,40\nnuts,75\n")
    sandbox.filesystem.upload(folder, "project")
    report = sandbox.processes.start(
        "mkdir out && tabulate --sep , --format plain stock.csv >out/stock.txt", cwd="project"
    )
    print("It exited with", report.wait().exit_code)
    sandbox.filesystem.download("project/out", folder)
    print(Path(folder, "stock.txt").read_text(), end="")
