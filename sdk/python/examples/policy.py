"""A model behind an OpenAI-compatible server that gives token ids, as vLLM and llama.cpp do."""

import asyncio
import logging
import os
from typing import Any, TypedDict

import httpx

Message = dict[str, str]


class Sample(TypedDict):
    text: str
    token_ids: list[int]
    logprobs: list[float]
    #: None if the server does not give them.
    prompt_token_ids: list[int] | None


class Policy:
    def __init__(self, url: str, **sampling: object) -> None:
        self.url = f"{url.rstrip('/')}/chat/completions"
        #: More fields for each request, such as `model` and `temperature`.
        self.sampling = {name: value for name, value in sampling.items() if value is not None}
        key = os.environ.get("ROLLBOX_MODEL_KEY")
        self._http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(1800, connect=10, pool=None),
            limits=httpx.Limits(max_connections=1024),
        )

    async def sample(self, messages: list[Message]) -> Sample:
        reply = await self._ask({**self.sampling, "messages": messages})
        choice = reply["choices"][0]
        tokens = (choice.get("logprobs") or {}).get("content") or []
        token_ids = choice.get("token_ids") or [token["id"] for token in tokens if "id" in token]
        text = choice["message"]["content"] or ""
        if len(token_ids) != len(tokens) or (text and not tokens):
            raise RuntimeError(f"{self.url} does not give an id and a log-probability for each token.")
        return Sample(
            text=text,
            token_ids=token_ids,
            logprobs=[token["logprob"] for token in tokens],
            prompt_token_ids=reply.get("prompt_token_ids"),
        )

    async def _ask(self, request: dict[str, object]) -> Any:
        """Waits for as long as the server is away, as it is while it loads new weights."""
        request = {**request, "logprobs": True, "top_logprobs": 1, "return_token_ids": True}
        delay_s = 0.25
        while True:
            try:
                response = await self._http.post(self.url, json=request)
            except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
                reason = repr(error)
            else:
                if response.is_success:
                    return response.json()
                reason = f"{response.status_code} {response.text[:500]}"
                if not response.is_server_error and response.status_code != 429:
                    raise RuntimeError(f"{self.url} refused the request: {reason}")
            logging.warning("Waiting for the model server: %s", reason)
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, 15)
