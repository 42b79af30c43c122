import itertools
import shutil
from pathlib import Path

from tests.servers.base import HOST, IS_ROOT, MissingInstaller, Server, drop_privileges, run_command

_SERVER = Path("/usr/sbin/mariadbd")
_SCHEMA_SCRIPTS = ("system_tables", "performance_tables", "system_tables_data")


def install():
    """Debian's package, since conda-forge has no MariaDB server. It registers no service."""
    if not _SERVER.exists():
        if not (IS_ROOT and shutil.which("apt-get")):
            raise MissingInstaller("install Debian's mariadb-server-core to test MariaDB")
        options = ["-qq", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"]
        run_command("apt-get", "install", *options, "mariadb-server-core")
    return _SERVER


class MariaDB(Server):
    """The user `root` needs no password."""

    def __init__(self):
        super().__init__()
        self._numbers = itertools.count()

    def get_url(self, database, user="root"):
        return f"mysql://{user}@{HOST}:{self.port}/{database}"

    def connect(self, database=None):
        import pymysql

        flags = pymysql.constants.CLIENT.MULTI_STATEMENTS
        return pymysql.connect(
            host=HOST, port=self.port, user="root", database=database, autocommit=True, client_flag=flags
        )

    def create_database(self):
        """Create an empty database, and return its name."""
        name = f"shop{next(self._numbers)}"
        with self.connect() as connection:
            connection.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return name

    def prepare(self):
        server, data, script = install(), self.directory / "data", self.directory / "schema.sql"
        options = [server, "--no-defaults", f"--datadir={data}", "--innodb-log-file-size=8M"]
        # mariadb-install-db runs these scripts too, but needs the client's package.
        parts = [next(Path("/usr/share").glob(f"m*/m*_{name}.sql")).read_text() for name in _SCHEMA_SCRIPTS]
        script.write_text(
            "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket=NULL;\n" + "".join(parts)
        )
        data.mkdir()
        bootstrap = drop_privileges([*options, "--bootstrap"], self.directory)
        run_command("sh", "-c", 'exec "$@" < "$0"', script, *bootstrap)
        network = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.directory / 'socket'}"]
        return drop_privileges([*options, *network, "--innodb-flush-log-at-trx-commit=0"], self.directory)

    def is_ready(self):
        import pymysql

        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True
