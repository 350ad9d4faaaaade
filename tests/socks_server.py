"""A SOCKS5 proxy on loopback, as RFC 1928 and RFC 1929 describe one."""

import contextlib
import select
import socket
import socketserver
import threading

SUCCEEDED = 0
NOT_ALLOWED = 2


class SocksProxy(socketserver.ThreadingTCPServer):
    """It takes every host to mean 127.0.0.1, and connects only to the ports in `ports`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.ports = set()
        self.hosts = []
        self.logins = []

    def route(self, url):
        """Return a loopback URL under a name that only this proxy can resolve."""
        self.ports.add(int(url.split("/")[2].rpartition(":")[2]))
        return url.replace("127.0.0.1", "far.test")


@contextlib.contextmanager
def socks_proxy():
    with SocksProxy() as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.read(1)  # the version
        if 2 in self.read_counted():  # the client offers a login
            self.request.sendall(b"\x05\x02")
            self.read(1)
            self.server.logins.append((self.read_counted(), self.read_counted()))
            self.request.sendall(b"\x01\x00")
        else:
            self.request.sendall(b"\x05\x00")

        is_name = self.read(4)[3] == 3
        host = self.read_counted().decode() if is_name else socket.inet_ntoa(self.read(4))
        port = int.from_bytes(self.read(2))
        self.server.hosts.append(host)
        if port not in self.server.ports:
            self.reply(NOT_ALLOWED)
            return
        with socket.create_connection(("127.0.0.1", port)) as target, contextlib.suppress(OSError):
            self.reply(SUCCEEDED)
            self.relay(target)

    def relay(self, target):
        other = {self.request: target, target: self.request}
        while True:
            for ready in select.select(list(other), [], [])[0]:
                data = ready.recv(65536)
                if not data:
                    return
                other[ready].sendall(data)

    def read(self, size):
        return self.request.recv(size, socket.MSG_WAITALL)

    def read_counted(self):
        return self.read(self.read(1)[0])

    def reply(self, code):
        self.request.sendall(bytes([5, code, 0, 1]) + bytes(6))
