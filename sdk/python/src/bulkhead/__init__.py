"""Disposable sandboxes on a Bulkhead server. It reads BULKHEAD_URL and BULKHEAD_API_KEY."""

from ._async import AsyncSandbox
from ._models import BulkheadError, ExecResult, File, NotFoundError, SandboxInfo, Snapshot
from ._sync import Sandbox

__all__ = ["AsyncSandbox", "BulkheadError", "ExecResult", "File", "NotFoundError", "Sandbox", "SandboxInfo", "Snapshot"]
