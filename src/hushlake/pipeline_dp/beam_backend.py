"""PCollections, through the one-pass release of `hushlake.beam`."""

from itertools import count
from typing import Any

from hushlake import dp
from hushlake.errors import require_extra
from hushlake.pipeline_dp.aggregate_params import PERSON
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.errors import InvalidArgumentError, convert_errors
from hushlake.pipeline_dp.job import AggregationJob, PricedQuery, create_empty_table
from hushlake.pipeline_dp.object_encoding import get_sort_key
from hushlake.pipeline_dp.pipeline_backend import Function, PipelineBackend
from hushlake.pipeline_dp.portable_encoding import PortableEncoding

_step_numbers = count(1)
"""Beam requires a unique label for each step of a pipeline."""


class BeamBackend(PipelineBackend):
    def __init__(self, suffix: str = "") -> None:
        require_extra("apache_beam", "beam")
        import apache_beam

        self._beam, self._suffix = apache_beam, suffix

    def answer(self, job: AggregationJob) -> Any:
        from hushlake.beam.aggregation import build_release, validate_bounded_input
        from hushlake.beam.one_pass import generate_salt
        from hushlake.engines.beam import DEFAULT_BUCKET_COUNT, batch_rows

        beam, extractors = self._beam, job.extractors
        as_singleton = beam.pvalue.AsSingleton
        with convert_errors():
            validate_bounded_input(job.col)

        def expand(rows: Any) -> Any:
            public_keys = job.public
            if public_keys is not None:
                public_keys = (
                    beam.pvalue.AsList(public_keys)
                    if isinstance(public_keys, beam.PCollection)
                    else list(public_keys)
                )
            public = rows.pipeline | beam.Impulse() | "Keys" >> beam.Map(_deduplicate_keys, public_keys)
            priced_query = public | "Cost" >> beam.Map(_DeferredQuery(job))
            plan = priced_query | "Plan" >> beam.Map(
                _build_plan, extractors, as_singleton(public), generate_salt()
            )
            tables = batch_rows(rows) | "Extract" >> beam.Map(_encode_rows, extractors, as_singleton(public))
            # A row that stands for a person has no lasting id, so a repeated shuffle could deliver it twice.
            buckets = DEFAULT_BUCKET_COUNT if extractors.privacy_id_extractor else None
            return build_release(tables, plan, buckets) | "Pairs" >> beam.FlatMap(
                _decode_release, extractors, as_singleton(public), as_singleton(priced_query)
            )

        return job.col | self._create_label("Aggregate") >> beam.ptransform_fn(expand)()

    def explain(self, job: AggregationJob) -> str:
        """Describe the cost and the noise only, because the release is computed on a worker."""
        query = job.priced_query.query
        noise = create_empty_table(
            query, PortableEncoding(job.extractors, None if query.selects else []).schema
        ).dry_run(query)
        return f"Costs {query.cost}. The noise on each column:\n{noise}"

    def map(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return col | self._create_label(stage_name) >> self._beam.Map(fn)

    def flat_map(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return col | self._create_label(stage_name) >> self._beam.FlatMap(fn)

    def filter(self, col: Any, fn: Function, stage_name: str | None = None) -> Any:
        return col | self._create_label(stage_name) >> self._beam.Filter(fn)

    def group_by_key(self, col: Any, stage_name: str | None = None) -> Any:
        return col | self._create_label(stage_name) >> self._beam.GroupByKey()

    def to_list(self, col: Any, stage_name: str | None = None) -> Any:
        return col | self._create_label(stage_name) >> self._beam.combiners.ToList()

    def _create_label(self, name: str | None) -> str:
        return f"{name or 'Step'}{self._suffix}_{next(_step_numbers)}"


class _DeferredQuery:
    """A callable that returns the job's `PricedQuery`.

    Beam pickles it when the pipeline starts, which is after `compute_budgets()` has allocated the budget.
    """

    def __init__(self, job: AggregationJob | None, priced_query: PricedQuery | None = None) -> None:
        self._job, self._priced_query = job, priced_query

    def __reduce__(self) -> tuple[Any, ...]:
        return _DeferredQuery, (
            None,
            self._job.priced_query if self._job and self._job.share.budget else self._priced_query,
        )

    def __call__(self, _: object) -> PricedQuery:
        priced_query = self._job.priced_query if self._job else self._priced_query
        if priced_query is None:
            raise InvalidArgumentError(
                "The budget is not allocated yet. Call compute_budgets() before the pipeline runs."
            )
        return priced_query


def _deduplicate_keys(_: bytes, keys: Any) -> Any:
    """Return the distinct `keys`, sorted: sums refer to keys by index, and a retry may reorder the input."""
    return None if keys is None else sorted(dict.fromkeys(keys), key=get_sort_key)


def _encode_rows(rows: list[Any], extractors: DataExtractors, public: Any) -> Any:
    return PortableEncoding(extractors, public).encode_rows(rows)


def _decode_release(
    release: dp.Release, extractors: DataExtractors, public: Any, priced_query: PricedQuery
) -> list[Any]:
    encoding = PortableEncoding(extractors, public)
    return priced_query.to_pairs(release, encoding.schema, encoding.decode_key)


def _build_plan(priced_query: PricedQuery, extractors: DataExtractors, public: Any, salt: int) -> Any:
    from hushlake.beam.one_pass import OnePassPlan

    encoding = PortableEncoding(extractors, public)
    query = priced_query.query.replace(public_partitions=encoding.public_partitions)
    (checked,) = create_empty_table(query, encoding.schema).check([query])
    return OnePassPlan(checked, encoding.schema, PERSON, "UTC", salt)
