"""Servers inside a real sandbox, through both APIs."""

import asyncio
import hashlib
import os
import socket
import urllib.request

import pytest

import rollbox

ECHO = """
import socket, threading
def echo(peer):
    with peer:
        while data := peer.recv(65536):
            peer.sendall(data)
        peer.sendall(b"bye")
server = socket.create_server(("127.0.0.1", 7000))
while True:
    threading.Thread(target=echo, args=(server.accept()[0],)).start()
"""
WAIT_MS = 120_000


async def test_a_connection_and_a_forward(client):
    async with await client.sandbox() as box:
        await box.spawn(["python3", "-c", ECHO])
        sent = os.urandom(3 << 20)
        async with await box.ports.connect(7000, wait_ms=WAIT_MS) as connection:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(connection.read(), 0.01)
            writing = asyncio.gather(connection.write(sent), connection.end())
            heard = b"".join([data async for data in connection])
            await writing
        assert hashlib.md5(heard).digest() == hashlib.md5(sent + b"bye").digest()

        idle = await box.ports.connect(7000)
        reading = asyncio.create_task(idle.read())
        await idle.close()
        with pytest.raises(rollbox.CallerError, match="was closed"):
            await reading

        async with await box.ports.forward(7000) as forward:
            reader, writer = await asyncio.open_connection("127.0.0.1", forward.local_port)
            writer.write(b"half")
            writer.write_eof()
            assert await reader.read() == b"halfbye"
            writer.close()
            reader, writer = await asyncio.open_connection("127.0.0.1", forward.local_port)
            writer.write(b"x")
            assert await reader.read(1) == b"x"
        with pytest.raises(ConnectionResetError):
            await reader.read()

        why = asyncio.get_running_loop().create_future()
        async with await box.ports.forward(7001, on_error=why.set_result) as forward:
            with pytest.raises(ConnectionResetError):
                reader, writer = await asyncio.open_connection("127.0.0.1", forward.local_port)
                await reader.read()
            assert (await why).code == "port-closed"
        with pytest.raises(rollbox.CallerError, match="Invalid port"):
            await box.ports.connect(0)


def test_any_http_client_works_through_a_blocking_forward(node):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with rollbox.sync.connect() as client, client.sandbox() as box:
        box.files.write("/tmp/page", "hello")
        box.spawn("cd /tmp && python3 -m http.server 8000")
        forward = box.ports.forward(8000, wait_ms=WAIT_MS)
        box.pause()
        assert direct.open(f"{forward.url}/page").read() == b"hello"
        with box.ports.connect(8000) as connection:
            connection.write("GET /page HTTP/1.0\r\n\r\n")
            assert b"".join(connection).endswith(b"\r\n\r\nhello")
        with pytest.raises(rollbox.WorkloadError, match="port 8001"):
            box.ports.connect(8001)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", forward.local_port))
