from tests.servers.base import HOST, Server, install_conda_package


def install():
    return install_conda_package("valkey-server", "9.1.0")


class Valkey(Server):
    """Keeps its data across `stop()` and `start()`."""

    def __init__(self, *options):
        super().__init__()
        self.options = options

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def prepare(self):
        server = install() / "bin" / "valkey-server"
        default_options = ["--bind", HOST, "--port", self.port, "--save", "", "--appendonly", "yes"]
        return [server, *default_options, *self.options]

    def is_ready(self):
        return self.send_request(b"PING\r\n").startswith(b"+PONG")
