"""The bounds that the client itself needs. The wire vectors keep them equal to the node's."""

REQUEST_BYTES = 900 * 1024
INLINE_BYTES = 64 * 1024
CHUNK_BYTES = 512 * 1024
PATH_BYTES = 4095
NESTING = 64
FILE_BYTES = 2 * 1024**3
REMEMBERED_BYTES = 64 * 1024**2
STEPS = 100_000
KEY_CHARS = 1024
PAGE_ROWS = 200
CALL_REQUEST_BYTES = 64 * 1024**2
