"""A real node in a temporary home, driven through the command line."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
CHECKOUT = PACKAGE.parents[1]
CLI = CHECKOUT / "dist/scripts/cli/main.js"


def until(what, probe):
    """Polls until `probe` gives something true. The deadline only turns a hang into a message."""
    deadline = time.monotonic() + 180
    while not (found := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.025)
    return found


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


class RealNode:
    def __init__(self):
        #: A scratch folder, removed with the node.
        self.folder = Path(tempfile.mkdtemp(prefix="rollbox-test-"))
        self.home = self.folder / "home"
        #: The environment in which a child process finds this node, and no other, and imports this checkout.
        self.env = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("ROLLBOX_", "NODE_OPTIONS"))
            },
            "ROLLBOX_HOME": str(self.home),
            "ROLLBOX_STORE": os.environ.get("ROLLBOX_STORE") or str(CHECKOUT / ".cache/store"),
            "PYTHONPATH": str(PACKAGE),
        }
        self._launched = []

    @property
    def file(self):
        """What the daemon last wrote to node.json: `pid`, `node`, `url` and `token`."""
        return json.loads((self.home / "node.json").read_text())

    def launch(self, *command, env=None):
        """Starts a program with text pipes in this node's environment. It is killed with the node."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = subprocess.Popen(
            command, cwd=self.folder, env={**self.env, **(env or {})}, text=True, **pipes
        )
        self._launched.append(child)
        return child

    def succeed(self, *command, env=None):
        """A program's stdout. Fails unless it exits with 0."""
        child = self.launch(*command, env=env)
        stdout, stderr = child.communicate(timeout=600)
        assert child.returncode == 0, f"{command} ended with {child.returncode}:\n{stderr}{stdout}"
        return stdout

    def python(self, script, *args):
        return self.launch(sys.executable, "-c", script, *args)

    def cli(self, *args):
        return self.succeed("node", CLI, *args)

    def up(self, *args):
        """Returns once the node serves."""
        self.cli("up", *args)

    def kill_daemon(self):
        """The daemon stays dead until `up`."""
        self._kill(self.file["pid"])

    def kill_nats(self):
        """A living daemon restarts the server by itself."""
        self._kill(self.nats_pid())

    def nats_pid(self):
        script = f"""
            import {{ serverPid }} from '{CHECKOUT.as_uri()}/dist/journal/server/index.js';
            import {{ homePaths }} from '{CHECKOUT.as_uri()}/dist/scripts/node/home-files.js';
            console.log(String(await serverPid(homePaths(process.env.ROLLBOX_HOME).server)));"""
        return int(self.succeed("node", "--input-type=module", "-e", script))

    def remove(self):
        for child in self._launched:
            child.kill()
        self.cli("down")
        shutil.rmtree(self.folder)

    def _kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        until(f"process {pid} is gone", lambda: is_gone(pid))
