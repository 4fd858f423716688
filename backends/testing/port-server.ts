// Plain TCP servers for tests to run inside a sandbox, with `python3 -c`. It prints "ready" once all listen.

export const PORTS = {
  /** These three echo, and say "bye" after a half-close. */
  loopback: 7001,
  everywhere: 7002,
  /** Only where the kernel has IPv6, and then "ready" is "ready6". */
  six: 7003,
  /** Reads nothing until /tmp/drink exists, then all of it, and answers with its MD5. */
  digest: 7004,
  /** Sends `FLOOD_BYTES` of the bytes 0 to 250 in turn, then makes /tmp/flooded. */
  flood: 7005,
  /** Reads a byte, says "half", and resets. */
  reset: 7006,
  /** Writes how its connection ended, "end" or "reset", to /tmp/fate. */
  fate: 7007,
  closed: 7009,
} as const;

export const FLOOD_BYTES = 251 * 65_536;

export const PORT_SERVER = `
import hashlib, os, socket, struct, threading, time
threading.stack_size(256 << 10)
def echo(peer):
    while data := peer.recv(65536): peer.sendall(data)
    peer.sendall(b'bye')
def digest(peer):
    while not os.path.exists('/tmp/drink'): time.sleep(0.02)
    sum = hashlib.md5()
    while data := peer.recv(1 << 20): sum.update(data)
    peer.sendall(sum.hexdigest().encode())
def flood(peer):
    for _ in range(256): peer.sendall(bytes(range(251)) * 256)
    open('/tmp/flooded', 'w').close()
def reset(peer):
    peer.recv(1); peer.sendall(b'half')
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
def fate(peer):
    try:
        while peer.recv(65536): pass
        how = 'end'
    except ConnectionResetError: how = 'reset'
    with open('/tmp/fate', 'a') as file: print(how, file=file)
def serve(act, peer):
    with peer:
        try: act(peer)
        except OSError: pass
def accept(server, act):
    while True: threading.Thread(target=serve, args=(act, server.accept()[0])).start()
def listen(host, port, act, family=socket.AF_INET):
    threading.Thread(target=accept, args=(socket.create_server((host, port), family=family, backlog=1024), act)).start()
listen('0.0.0.0', ${PORTS.everywhere}, echo)
for port, act in [(${PORTS.loopback}, echo), (${PORTS.digest}, digest), (${PORTS.flood}, flood), (${PORTS.reset}, reset), (${PORTS.fate}, fate)]:
    listen('127.0.0.1', port, act)
try: listen('::1', ${PORTS.six}, echo, socket.AF_INET6); print('ready6', flush=True)
except OSError: print('ready', flush=True)
threading.Event().wait()
`;
