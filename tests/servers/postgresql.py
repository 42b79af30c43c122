import itertools
import signal

from tests.servers.base import HOST, Server, drop_privileges, install_conda_package, run_command


def install():
    return install_conda_package("postgresql", "18.6")


class PostgreSQL(Server):
    """Has logical replication on. The user `postgres` needs no password, and every other user needs one."""

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"wal_level": "logical", "max_replication_slots": 100, "fsync": "off"} | settings
        # SIGTERM would wait for the clients, and SIGKILL would leave the backends running.
        self.stop_signal, self.kill_signal = signal.SIGINT, signal.SIGQUIT
        self._numbers = itertools.count()

    def get_url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@{HOST}:{self.port}/{database}"

    def connect(self, database="postgres"):
        import psycopg

        return psycopg.connect(self.get_url(database), autocommit=True)

    def create_database(self):
        """Create an empty database, and return its name."""
        name = f"shop{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        return name

    def prepare(self):
        programs, data = install() / "bin", self.directory / "data"
        options = ["--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync", "--auth=trust"]
        run_command(*drop_privileges([programs / "initdb", *options, data], self.directory))
        (data / "pg_hba.conf").write_text(
            f"host all postgres {HOST}/32 trust\nhost all all {HOST}/32 scram-sha-256\n"
        )
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        return drop_privileges([programs / "postgres", "-D", data, *options], self.directory)

    def is_ready(self):
        import psycopg

        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True
