"""PipelineDP's report that explains an aggregation."""

from collections.abc import Callable

from hushlake.pipeline_dp.errors import InvalidArgumentError


class ExplainComputationReport:
    def __init__(self) -> None:
        self.source: Callable[[], str] | None = None

    def text(self) -> str:
        """The release's `explain()`. It computes the result if that has not been read yet."""
        if self.source is None:
            raise InvalidArgumentError(
                "Pass this report to aggregate() as out_explain_computation_report first."
            )
        return self.source()
