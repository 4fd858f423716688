"""For an agent loop that `client.host` runs in a sandbox."""

from ._model import ModelError, post

__all__ = ["ModelError", "post"]
