import json
import shutil

from tests.servers.base import HOST, Server, drop_privileges, find_free_port, install_conda_package


def install():
    return install_conda_package("opensearch", "3.5.0")


class OpenSearch(Server):
    """`quick_start` disables Java's optimising compiler, which suits tests but distorts benchmarks."""

    def __init__(self, heap="512m", quick_start=True, settings=None):
        super().__init__()
        self.heap, self.quick_start, self.settings = heap, quick_start, settings or {}

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def prepare(self):
        prefix = install()
        home, config = prefix / "libexec" / "opensearch", self.directory / "config"
        for directory in (
            home / "plugins",
            home / "extensions",
            self.directory / "logs",
            self.directory / "tmp",
        ):
            directory.mkdir(exist_ok=True)
            directory.chmod(0o755)
        shutil.copytree(home / "config", config)
        settings = {
            "discovery.type": "single-node",
            "network.host": HOST,
            "http.port": self.port,
            "transport.port": find_free_port(),
            "path.data": str(self.directory / "data"),
            "path.logs": str(self.directory / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        } | self.settings
        (config / "opensearch.yml").write_text(
            "".join(f"{k}: {json.dumps(v)}\n" for k, v in settings.items())
        )
        excluded_options = ("-Xms", "-Xmx", "-Xlog", "HeapDump", "ErrorFile", "AlwaysPreTouch")
        default_options = (config / "jvm.options").read_text().splitlines()
        options = [line for line in default_options if not any(word in line for word in excluded_options)]
        options += [f"-Xms{self.heap}", f"-Xmx{self.heap}"]
        options += ["-XX:TieredStopAtLevel=1"] if self.quick_start else []
        (config / "jvm.options").write_text("\n".join(options) + "\n")
        self.env = {
            "OPENSEARCH_JAVA_HOME": str(prefix / "lib" / "jvm"),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": str(self.directory / "tmp"),
        }
        return drop_privileges([home / "bin" / "opensearch"], self.directory)

    def is_ready(self):
        return self.is_http_ok("/_cluster/health?wait_for_status=yellow&timeout=1s")
