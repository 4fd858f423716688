// An HTTP and WebSocket server for tests to run inside a sandbox, with `python3 -c`.

export const WEB_PORT = 8000;

/** Any other path answers with the request, as JSON. */
export const WEB_SERVER = String.raw`
import base64, hashlib, http.server, json, os, socket, struct
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    def log_message(self, *_): pass
    def body(self):
        if not self.headers['transfer-encoding']: return self.rfile.read(int(self.headers['content-length'] or 0))
        data = b''
        while size := int(self.rfile.readline(), 16): data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data
    def raw(self, data):
        self.wfile.write(data)
        self.close_connection = True
    def socket(self):
        key = self.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11'
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        names = json.dumps(sorted(name.lower() for name in self.headers)).encode()
        self.raw(b'HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ' + accept + b'\r\n\r\n\x81\x7e' + struct.pack('>H', len(names) + 200) + names + b' ' * 200)
        while head := self.rfile.read(2):
            length = self.rfile.read({126: 2, 127: 8}.get(head[1] & 127, 0))
            mask = self.rfile.read(4)
            data = self.rfile.read(int.from_bytes(length, 'big') or head[1] & 127)
            plain = int.from_bytes(data, 'big') ^ int.from_bytes((mask * (len(data) // 4 + 1))[:len(data)], 'big')
            self.wfile.write(bytes([head[0], head[1] & 127]) + length + plain.to_bytes(len(data), 'big'))
            if head[0] & 15 == 8: return
    def do_GET(self):
        if self.path == '/socket': return self.socket()
        if self.path == '/garbage': return self.raw(b'no HTTP\r\n\r\n')
        if self.path.startswith('/raw/'): return self.raw(bytes.fromhex(self.path[5:]))
        if self.path == '/silence': return self.raw(b'')
        if self.path == '/short': return self.raw(b'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf')
        if self.path == '/early': return self.raw(b'HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nbig')
        if self.path == '/forged': return self.raw(b'HTTP/1.0 503 X\r\nRollbox-Blame: platform\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\nwhole')
        if self.path == '/reset':
            self.raw(b'HTTP/1.0 200 OK\r\n\r\nhalf')
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
            return os.close(self.connection.detach())
        if self.path == '/events':
            self.raw(b'HTTP/1.0 200 OK\r\n\r\nfirst')
            try: self.rfile.read()
            finally: open('/tmp/hung-up', 'w').close()
            return
        data = self.body()
        if self.path != '/echo':
            headers = {name.lower(): value for name, value in self.headers.items()}
            data = json.dumps({'method': self.command, 'path': self.path, 'headers': headers, 'body': data.decode()}).encode()
        self.send_response(400 if self.path == '/refuse' else 200)
        self.send_header('Content-Length', len(data))
        self.end_headers()
        self.wfile.write(data)
    do_POST = do_DELETE = do_GET
http.server.ThreadingHTTPServer.request_queue_size = 1024
http.server.ThreadingHTTPServer(('127.0.0.1', ${WEB_PORT}), Handler).serve_forever()
`;
