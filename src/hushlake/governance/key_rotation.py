"""Change the owner's key, and decrypt with the project's."""

import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hushlake import pii
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.lake.directory import sync_path
from hushlake.maintenance.completion import audit_read_job
from hushlake.storage.visibility import scan_visible_rows
from hushlake.tables import write
from hushlake.workspace import audit, keys
from hushlake.workspace.workspace import Workspace


@dataclass(frozen=True)
class KeyRotation:
    old_key: str
    new_key: str
    """The ids of the owner's keys."""
    file: Path | None
    old_file: Path | None = None
    """Where the old key is kept, if its file lies outside the project and so may serve another too."""


def rotate(workspace: Workspace, secret: str | None = None) -> KeyRotation:
    """Wrap the data key under a new owner's key: `secret`, or for a key file, a generated one.

    1. The new key is written next to the old file. A kill leaves the old key in use.
    2. The lake stores the data key under both. Either opens it.
    3. The new file replaces the old one. A key in the environment has no such step.
    4. The copy under the old key is purged. After a kill, the first use of the new key does that.
    """
    kind, _, location = workspace.config.key.partition(":")
    with audit.record_if_refused(workspace, "key rotate"):
        if kind == "env" and secret is None:
            raise HushlakeError(
                f"The key comes from {location}, which only you can change. Give the new one in "
                "HUSHLAKE_NEW_KEY or with --new-key-file, and afterwards put it in that variable."
            )
        text = secrets.token_hex(32) if secret is None else secret.strip()
        new, data = pii.key_from_text(text), workspace.key
        with workspace.locks.lock_key():
            old, store = workspace.load_owner_key(), workspace.open_table("_keys")
            if old == new:
                raise HushlakeError("The new key is the one in use. Give another.")
            keys.unwrap_data_key(old, store)
            keys.finish_key_rotation(
                old, store
            )  # A rotation that was cut short holds this key where the new one goes.
            path = (workspace.directory / Path(location).expanduser()).resolve() if kind == "file" else None
            rotation = KeyRotation(keys.get_key_id(old), keys.get_key_id(new), path)
            if path:
                staged = path.with_name(f".{path.name}.new")
                staged.unlink(missing_ok=True)
                keys.create_owner_key(staged, text)
                if not path.is_relative_to(workspace.directory):
                    kept = Path(shutil.copy(path, path.with_name(f".{path.name}.{rotation.old_key}")))
                    sync_path(kept)
                    rotation = KeyRotation(rotation.old_key, rotation.new_key, path, kept)
            keys.begin_key_rotation(new, data, store)
            audit.record(workspace, "key rotate", old_key=rotation.old_key, new_key=rotation.new_key)
            if path:
                staged.replace(path)
                sync_path(path.parent)
            keys.finish_key_rotation(new, store)
    return rotation


def decrypt_table(
    workspace: Workspace, table: str | None = None, columns: list[str] | None = None
) -> pl.DataFrame:
    """A table's rows, with what `encrypt` replaced restored in these columns, or in all."""
    with audit_read_job(workspace, "decrypt", table=table) as audit_details:
        name = audit_details["table"] = workspace.resolve_table_name(table)
        rows = scan_visible_rows(workspace, name).collect().to_dict()
        for requested in columns or ():
            if requested not in rows:
                raise build_unknown_name_error("column", requested, rows)
        restored = {
            column_name: pii.decrypt(rows[column_name], workspace.key) for column_name in columns or rows
        }
        changed = [
            column_name for column_name, cells in restored.items() if not cells.equals(rows[column_name])
        ]
        frame = pl.DataFrame(rows | restored)
        if frame.height and not changed:
            raise HushlakeError("Nothing there is encrypted. A pseudonym cannot be reversed.")
        audit_details |= {"columns": changed, "rows": frame.height}
    return frame


def export_decrypted(workspace: Workspace, table: str | None, columns: list[str] | None, output: str) -> int:
    """Write the decrypted rows to a file, and count them."""
    target = output if "://" in output else str(Path(output).resolve())
    with audit.record_if_refused(workspace, "decrypt", table=table):
        if target.startswith(f"{workspace.lake}/"):
            raise HushlakeError("Raw values must stay out of the lake. Give -o a path outside it.")
    rows = decrypt_table(workspace, table, columns)
    write(rows, output)
    return rows.height
