"""Sandboxes and MCP servers on a Bulkhead server. It reads BULKHEAD_URL and BULKHEAD_API_KEY."""

from ._async.manage import AsyncBulkhead
from ._async.processes import AsyncProcess
from ._async.sandbox import AsyncSandbox
from ._models import (
    BulkheadError,
    ExecResult,
    File,
    FileChange,
    NotFoundError,
    Output,
    ProcessInfo,
    SandboxInfo,
    Snapshot,
)
from ._signed import SIGN_TOOLS, verify_tools
from ._sync.manage import Bulkhead
from ._sync.processes import Process
from ._sync.sandbox import Sandbox

__all__ = [
    "SIGN_TOOLS",
    "AsyncBulkhead",
    "AsyncProcess",
    "AsyncSandbox",
    "Bulkhead",
    "BulkheadError",
    "ExecResult",
    "File",
    "FileChange",
    "NotFoundError",
    "Output",
    "Process",
    "ProcessInfo",
    "Sandbox",
    "SandboxInfo",
    "Snapshot",
    "verify_tools",
]
