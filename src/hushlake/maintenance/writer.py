"""The table writer for jobs that change a table: opening it runs the due sweep."""

from hushlake.maintenance.sweeper import ErasureSweeper
from hushlake.storage.writer import TableWriter
from hushlake.workspace.workspace import Workspace


class SweepingTableWriter(TableWriter):
    """Recovers the table and then deletes its erased and expired rows.

    `forget` cannot sweep a locked table, so a job that keeps this writer open must poll `sweeper`.
    """

    def __init__(self, workspace: Workspace, name: str, job: str, *, shared: bool = False) -> None:
        super().__init__(workspace, name, job, shared=shared)
        try:
            self.sweeper = ErasureSweeper(self, job)
            self._resources.callback(self.sweeper.close)
            self.sweeper.sweep(strict=False)
        except BaseException:
            self.close()
            raise
