import base64
import uuid

from tests.servers.base import (
    HOST,
    Server,
    download_jars,
    find_free_port,
    find_program,
    install_once,
    run_command,
)

VERSION = "4.4.0"
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>hushlake</groupId><artifactId>test-kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def install():
    return install_once(f"kafka-{VERSION}", lambda directory: download_jars(directory, POM))


class Kafka(Server):
    """One KRaft node: plain text at `bootstrap`, and SASL/PLAIN at `sasl_bootstrap`."""

    user, password = "hushlake", "hushlake-test-secret"

    def __init__(self, heap="384m", quick_start=True):
        super().__init__()
        self.heap, self.quick_start = heap, quick_start
        self.bootstrap, self.sasl_bootstrap = f"{HOST}:{self.port}", f"{HOST}:{find_free_port()}"

    def topic(self, partitions=1, settings=None):
        """The name of a new, empty topic."""
        from confluent_kafka.admin import AdminClient, NewTopic

        name, admin = f"test-{uuid.uuid4().hex[:12]}", AdminClient({"bootstrap.servers": self.bootstrap})
        admin.create_topics([NewTopic(name, partitions, 1, config=settings or {})])[name].result(60)
        return name

    def prepare(self):
        java = [find_program("java", "run Kafka"), f"-Xmx{self.heap}"]
        java += ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"] if self.quick_start else []
        java += ["-cp", install() / "libs" / "*"]
        controller = f"{HOST}:{find_free_port()}"
        clients = f"PLAINTEXT://{self.bootstrap},SASL_PLAINTEXT://{self.sasl_bootstrap}"
        protocols = "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        login = f'{module} required user_{self.user}="{self.password}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients},CONTROLLER://{controller}",
            "advertised.listeners": clients,
            "listener.security.protocol.map": protocols,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "log.cleaner.backoff.ms": 500,
            "log.dirs": self.directory / "data",
            "log.cleaner.dedupe.buffer.size": 2**22,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
        config = self.directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = base64.urlsafe_b64encode(b"hushlake-testing").decode().rstrip("=")
        run_command(*java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", config)
        return [*java, "kafka.Kafka", config]

    def is_ready(self):
        # An ApiVersions request. The broker listens early, and answers only once it has started.
        return bool(self.send_request(bytes.fromhex("0000000a 0012 0000 00000001 ffff")))
