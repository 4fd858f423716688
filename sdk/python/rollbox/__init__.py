"""Sandboxes for agentic reinforcement learning: `await rollbox.connect()`, or `rollbox.sync.connect()`."""

from . import sync
from ._client import Client
from ._connect import connect
from ._files import Files
from ._process import Process, Stdin, Terminal
from ._sandbox import Sandbox
from .errors import CallerError, PlatformError, RollboxError, WorkloadError
from .nodes import ClusterStatus, NodeUsage
from .types import (
    CommandResult,
    FileEntry,
    History,
    HistoryStep,
    OutputChunk,
    SandboxInfo,
    Trajectory,
    Transferred,
)

__all__ = [
    "CallerError",
    "Client",
    "ClusterStatus",
    "CommandResult",
    "FileEntry",
    "Files",
    "History",
    "HistoryStep",
    "NodeUsage",
    "OutputChunk",
    "PlatformError",
    "Process",
    "RollboxError",
    "Sandbox",
    "SandboxInfo",
    "Stdin",
    "Terminal",
    "Trajectory",
    "Transferred",
    "WorkloadError",
    "connect",
    "sync",
]
