"""Sandboxes for agentic reinforcement learning: `await rollbox.connect()`, or `rollbox.sync.connect()`."""

from . import sync
from ._branch import Branch
from ._branch_origin import HistorySource
from ._client import Client
from ._connect import connect
from ._credentials import Credentials
from ._files import Files
from ._forward import Forward
from ._hosted import HostedResult, HostedRollout
from ._images import Images
from ._port_connection import Connection
from ._ports import Ports
from ._process import Process, Stdin, Terminal
from ._projects import Projects, project_id_of
from ._sandbox import Sandbox
from ._screen import Keyboard, Mouse, Serial
from .calls import BatchResult, CallInput, CallResult, Language
from .credentials import CredentialInfo, IssuedCredential
from .errors import CallerError, PlatformError, RollboxError, WorkloadError
from .images import (
    BuildProgress,
    BuildResult,
    CollectionReport,
    FileChange,
    ImageChanges,
    ImageInfo,
    Prefetched,
    RegistryCredentials,
)
from .nodes import ClusterStatus, NodeUsage
from .projects import ProjectInfo, ProjectUse, Quota
from .rollouts import IndexProgress, JobSummary, Page, RolloutSummary, StepMatch
from .types import (
    CommandResult,
    Deadline,
    FileEntry,
    History,
    HistoryCall,
    HistoryStep,
    InputResult,
    Measurement,
    NetworkRules,
    OutputChunk,
    SandboxDetails,
    SandboxInfo,
    SerialOutput,
    StepDifference,
    Trajectory,
    Transferred,
)

__all__ = [
    "BatchResult",
    "Branch",
    "BuildProgress",
    "BuildResult",
    "CallInput",
    "CallResult",
    "CallerError",
    "Client",
    "ClusterStatus",
    "CollectionReport",
    "CommandResult",
    "Connection",
    "CredentialInfo",
    "Credentials",
    "Deadline",
    "FileChange",
    "FileEntry",
    "Files",
    "Forward",
    "History",
    "HistoryCall",
    "HistorySource",
    "HistoryStep",
    "HostedResult",
    "HostedRollout",
    "ImageChanges",
    "ImageInfo",
    "Images",
    "IndexProgress",
    "InputResult",
    "IssuedCredential",
    "JobSummary",
    "Keyboard",
    "Language",
    "Measurement",
    "Mouse",
    "NetworkRules",
    "NodeUsage",
    "OutputChunk",
    "Page",
    "PlatformError",
    "Ports",
    "Prefetched",
    "Process",
    "ProjectInfo",
    "ProjectUse",
    "Projects",
    "Quota",
    "RegistryCredentials",
    "RollboxError",
    "RolloutSummary",
    "Sandbox",
    "SandboxDetails",
    "SandboxInfo",
    "Serial",
    "SerialOutput",
    "Stdin",
    "StepDifference",
    "StepMatch",
    "Terminal",
    "Trajectory",
    "Transferred",
    "WorkloadError",
    "connect",
    "project_id_of",
    "sync",
]
