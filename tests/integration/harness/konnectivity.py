"""Stand-ins for konnectivity's server and agent, as far as a balancer can tell them apart."""

from harness.clients import Stream
from harness.pki import Authority
from harness.web import WebServer

AGENTS = "127.0.0.1:8132"


class TunnelServer(WebServer):
    """Takes agents on 8132. On 8134, /healthz is 200, and /readyz is 500 until an agent comes."""

    def __init__(self, host: str) -> None:
        super().__init__(host, 8132, Authority().issue("konnectivity-server"))
        self.health = WebServer(host, 8134)
        self.health.routes["/healthz"] = lambda request: request.reply(200, "ok")
        self.health.routes["/readyz"] = lambda request: request.reply(
            200 if self.asked("/echo") else 500)

    def start(self) -> None:
        super().start()
        self.health.start()

    def kill(self) -> None:
        super().kill()
        self.health.kill()

    def freeze(self) -> None:
        super().freeze()
        self.health.freeze()


class Agent:
    """Knows one address, and keeps one tunnel to each distinct server that it reaches there."""

    def __init__(self) -> None:
        self.tunnels: dict[str, Stream] = {}

    def dial(self) -> str:
        """Returns the server that it reached. A second tunnel to the same one is dropped."""
        self.tunnels = {key: tunnel for key, tunnel in self.tunnels.items() if tunnel.is_open}
        tunnel = Stream(AGENTS, tls=False)
        if self.tunnels.setdefault(tunnel.server, tunnel) is not tunnel:
            tunnel.close()
        return tunnel.server
