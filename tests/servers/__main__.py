"""Install every server and auxiliary environment. A concurrent test that needs one waits for its lock."""

from concurrent.futures import ThreadPoolExecutor

from tests.engines.connect import install_delta
from tests.engines.environments import install_beam_environment
from tests.servers import kafka, mariadb, minio, opensearch, postgresql, valkey
from tests.stream.flink import install_flink, install_flink_python

# One queue for each installer: two runs of micromamba or Maven would share a cache.
QUEUES = (
    (install_flink_python, valkey.install, postgresql.install, minio.install, opensearch.install),
    (kafka.install, install_flink, install_delta),
    (mariadb.install, install_beam_environment),
)

with ThreadPoolExecutor(len(QUEUES)) as pool:
    list(pool.map(lambda queue: [install() for install in queue], QUEUES))
