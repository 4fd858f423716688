"""An OpenAI-compatible server on loopback that samples at random, counts its requests, and can hold them."""

import json
import random
import socket
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from real_node import until


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = self.server.answer(request)
        body = json.dumps(reply).encode()
        with suppress(ConnectionError):  # Tests kill the caller while its request is held.
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """Each reply appends its own random mark to /tmp/ledger and prints that file, then runs `command(turn)`."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self):
        # Bound, so that the port is ours, but it refuses connections until `start`.
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        #: None ends the rollout.
        self.command = lambda turn: "true"
        #: The turn of each request.
        self.turns = []
        #: By text, what the worker should record.
        self.samples = {}
        #: Statuses for the next requests.
        self.refusals = []
        self._held_turn = None
        self._released = threading.Event()
        self._lock = threading.Lock()
        self._started = False

    def start(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        self._started = True

    def hold(self, turn):
        self._held_turn, self._released = turn, threading.Event()

    def until_holding(self, count, worker):
        def arrived():
            assert worker.poll() is None, worker.stderr.read()
            return self.turns.count(self._held_turn) >= count

        until(f"{count} requests are held", arrived)

    def release(self):
        self._released.set()

    def remove(self):
        self.release()
        if self._started:
            self.shutdown()
        self.server_close()

    def answer(self, request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        with self._lock:
            if self.refusals:
                return self.refusals.pop(0), {"error": "not now"}
            command = self.command(turn)
            released = self._released if turn == self._held_turn else None
            self.turns.append(turn)
        if released:
            released.wait()
        mark = uuid.uuid4().hex
        text = f"{mark}\n```bash\necho {mark} >> /tmp/ledger; cat /tmp/ledger; {command}\n```"
        sample = {
            "text": text if command else mark,
            "token_ids": [random.randrange(50_000) for _ in range(5)],
            "logprobs": [-random.random() for _ in range(5)],
            "prompt_token_ids": [random.randrange(50_000) for _ in request["messages"]],
        }
        self.samples[sample["text"]] = sample
        choice = {"message": {"role": "assistant", "content": sample["text"]}}
        if request.get("logprobs"):
            choice["logprobs"] = {"content": [{"logprob": logprob} for logprob in sample["logprobs"]]}
        if request.get("return_token_ids"):
            choice["token_ids"] = sample["token_ids"]
        return 200, {"choices": [choice], "prompt_token_ids": sample["prompt_token_ids"]}

    def assert_each_ran_once(self, rollouts, turns):
        """Every sample is one that this server gave, and each ledger has its own rollout's marks, once each."""
        for rollout in rollouts:
            samples = rollout["samples"]
            assert len(samples) == turns
            assert samples == [self.samples[sample["text"]] for sample in samples]
            marks = [sample["text"].split()[0] for sample in samples]
            assert rollout["observations"][-1] == "\n".join([*marks, "[exit 0]"])
