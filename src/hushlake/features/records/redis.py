"""The shared online store: Redis or Valkey, with one hash for each table."""

import logging
import re
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.exceptions import MasterDownError

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.features.records.backend import FORMAT, Entry, check_format

ROWS_PER_COMMAND = 1_000  # bounds how long one command blocks other clients
RANK_BIAS = 2**63
_TRANSIENT_ERRORS = {
    "BUSY": "is held up by a script",
    "MISCONF": "cannot save",
    "NOREPLICAS": "lacks replicas",
}

# A value is its rank in 8 bytes, then the payload. Lua's numbers hold 53 bits, so ranks compare in halves.
# Keys and values are length-prefixed in one argument, because the client is slow to send many arguments.
WRITE_SCRIPT = """
local function below(one, other)
    local high, low = struct.unpack('>I4I4', one)
    local other_high, other_low = struct.unpack('>I4I4', other)
    return high < other_high or (high == other_high and low < other_low)
end
local keys, values, at = {}, {}, 1
while at <= #ARGV[1] do
    local i = #keys + 1
    keys[i], values[i], at = struct.unpack('>I4c0I4c0', ARGV[1], at)
end
local kept = {}
for i, old in ipairs(redis.call('HMGET', KEYS[1], unpack(keys))) do
    if not old or below(old, values[i]) or (ARGV[2] == '1' and not below(values[i], old)) then
        kept[#kept + 1] = keys[i]
        kept[#kept + 1] = values[i]
    end
end
if #kept > 0 then redis.call('HSET', KEYS[1], unpack(kept)) end
return #kept / 2
"""


class RedisBackend:
    def __init__(self, url: str, namespace: str) -> None:
        try:
            self.client: Any = _connect(url)
            with self._translate_errors():
                self.client.ping()  # an unknown option in the URL fails only now
        except ValueError, TypeError:
            raise HushlakeError(
                "The online store's URL is malformed. Write it as redis://host:6379/0."
            ) from None
        self._write = self.client.register_script(WRITE_SCRIPT)
        with self._translate_errors():
            self._validate_eviction_policy()
            version = self.client.get(f"{namespace}:format")
            if version is None:
                self.client.set(f"{namespace}:format", FORMAT, nx=True)
            elif not version.isdigit():
                raise HushlakeError(f"Another program uses the namespace {namespace!r}. Choose another.")
        check_format(int(version or FORMAT))

    def _validate_eviction_policy(self) -> None:
        """Reject `allkeys-*` policies: a group's hash could be evicted while its checkpoint remains."""
        with suppress(redis.ResponseError):  # The user may lack permission to run INFO.
            memory = self.client.info("memory")
            if memory.get("maxmemory") and memory.get("maxmemory_policy", "").startswith("allkeys"):
                raise HushlakeError(
                    "The online store may evict any key when it is full, which would lose records in "
                    "silence. Set its maxmemory-policy to noeviction, or to one that starts with volatile."
                )

    def write(
        self,
        table: str,
        keys: Sequence[str],
        ranks: Sequence[int],
        payloads: Sequence[bytes],
        replace_ties: bool,
    ) -> int:
        rows = [
            b"%b%b%b%b"
            % (len(key).to_bytes(4), key, ((len(payload) + 8 << 64) + rank + RANK_BIAS).to_bytes(12), payload)
            for key, rank, payload in zip(map(str.encode, keys), ranks, payloads, strict=True)
        ]
        with self._translate_errors():
            return sum(
                int(self._write([table], [b"".join(chunk), int(replace_ties)]))
                for chunk in _split_chunks(rows)
            )

    def read(self, table: str, keys: Sequence[str]) -> list[Entry | None]:
        with self._translate_errors():
            values = [value for chunk in _split_chunks(keys) for value in self.client.hmget(table, chunk)]
        return [(int.from_bytes(value[:8]) - RANK_BIAS, value[8:]) if value else None for value in values]

    def erase(self, table: str, keys: Sequence[str] | None) -> int:
        with self._translate_errors():
            if keys is None:
                count: int = self.client.pipeline().hlen(table).unlink(table).execute()[0]
            else:
                count = sum(self.client.hdel(table, *chunk) for chunk in _split_chunks(keys))
            try:
                self._rewrite_files()
            except redis.ResponseError:
                logging.getLogger(__name__).warning(
                    "The records are erased, but the server refused to rewrite its files, which may still "
                    "hold them. Have its operator run BGREWRITEAOF and BGSAVE, and remove older backups."
                )
        return count

    def _rewrite_files(self) -> None:
        """Rewrite the append-only file and the snapshot, which otherwise retain removed values."""
        state = self._wait_until_idle()
        if state.get("aof_enabled"):
            self._rewrite("BGREWRITEAOF", "aof_last_bgrewrite_status")
        if state.get("rdb_saves") or self.client.config_get("save").get("save"):
            self._rewrite("BGSAVE", "rdb_last_bgsave_status")

    def _rewrite(self, command: str, status: str) -> None:
        try:
            self.client.execute_command(command)
        except redis.ResponseError as error:
            if "child process" in str(error):
                self._wait_until_idle()
                return self._rewrite(command, status)
            # A rewrite that started since the server was last idle started after the removal, so it suffices.
            if "already in progress" not in str(error):
                raise
        if self._wait_until_idle()[status] != "ok":
            raise UnavailableError(
                f"The records are removed, but {command} failed. See the server's log; erase again."
            )
        return None

    def _wait_until_idle(self) -> Any:
        busy = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
        while any(map((state := self.client.info("persistence")).get, busy)):
            time.sleep(0.02)
        return state

    def close(self) -> None:
        self.client.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise Redis errors as hushlake errors. Omit the URL and server message, which may hold a password
        or record.
        """
        try:
            yield
        except redis.AuthenticationError:
            raise HushlakeError(
                "The online store refused the user or password. Check the ones that you gave it."
            ) from None
        except (redis.ConnectionError, redis.TimeoutError) as error:
            if isinstance(error.__context__, ssl.SSLCertVerificationError):
                raise HushlakeError(
                    "The online store's certificate is not trusted. If your own authority signed it, add "
                    "?ssl_ca_certs=FILE to the URL."
                ) from None
            raise UnavailableError(
                "The online store does not answer. Check its URL, and that it is running."
            ) from error
        except redis.ReadOnlyError, MasterDownError:
            # After a failover the host resolves to the new primary, but open connections use the old one.
            self.client.connection_pool.disconnect(inuse_connections=False)
            raise UnavailableError(
                "The online store is a replica. Give the primary's URL, or try again."
            ) from None
        except redis.OutOfMemoryError:
            raise UnavailableError("The online store is full. Raise its maxmemory.") from None
        except redis.RedisError as error:
            if (code := str(error).partition(" ")[0]) in _TRANSIENT_ERRORS:
                raise UnavailableError(f"The online store {_TRANSIENT_ERRORS[code]}. See its log.") from None
            raise HushlakeError(
                f"The online store refused a command ({type(error).__name__}). It must be a Redis or "
                "Valkey with that database, not a cluster, where this user may run scripts."
            ) from None


def _connect(url: str) -> redis.Redis:
    # The client would silently select database 0 for a non-numeric path.
    if not url.startswith("unix") and not re.fullmatch(r"/?\d*/?", urlsplit(url).path):
        raise ValueError
    client = redis.Redis.from_url(
        re.sub("^valkey", "redis", url), socket_connect_timeout=5, socket_timeout=30
    )
    client.connection_pool.connection_kwargs["decode_responses"] = False  # overrides the URL's option
    return client


def _split_chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + ROWS_PER_COMMAND] for start in range(0, len(items), ROWS_PER_COMMAND))
