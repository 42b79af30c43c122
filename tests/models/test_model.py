import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

from hushlake import HushlakeError
from hushlake.models import Model, Settings, train
from hushlake.models.metrics import PrecisionRecallCurve

START = datetime(2024, 1, 1, tzinfo=UTC)
FAST_SETTINGS = Settings(rounds=15)


def generate_training_data(rows=3_000, seed=0):
    """Return (inputs, labels, times). The inputs cover every supported type and have
    special-character names.
    """
    rng = np.random.default_rng(seed)
    size, count, flag = rng.normal(size=rows), rng.integers(10, size=rows), rng.random(rows) < 0.3
    special_values = rng.choice([np.nan, np.inf, -np.inf, 1e300, -1e300, 0.1, 0.0], size=rows)
    odds = 2 * size + (count == 0) * 2 + flag + np.isnan(special_values) * 2 - np.isinf(special_values) - 3
    inputs = pl.DataFrame(
        {
            "^size$": size,
            "*": pl.Series(count).replace(0, None),
            "flag<[$\\x$]": flag,
            "odd": special_values,
            "wait": pl.Series(rng.integers(10**9, size=rows)).cast(pl.Duration("us")),
            "constant": np.zeros(rows),
        }
    )
    times = pl.Series("at", [START + timedelta(minutes=i) for i in range(rows)])
    return inputs, pl.Series("label", odds + rng.logistic(size=rows) > 0), times


@pytest.mark.parametrize("value", [None, float("nan")])
def test_all_null_input_is_rejected(value):
    inputs, labels, times = generate_training_data()
    with pytest.raises(HushlakeError, match="Input 'absent' is null in all"):
        train(inputs.with_columns(absent=value), labels, times, FAST_SETTINGS)


def to_matrix(inputs):
    columns = [c.dt.total_microseconds() / 1e6 if c.name == "wait" else c for c in inputs]
    return np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns])


@pytest.fixture(scope="module")
def model():
    return train(*generate_training_data(), FAST_SETTINGS)


@pytest.mark.parametrize("depth", [1, 5, 14])
def test_scores_equal_xgboost_at_any_batch_size(depth):
    model = train(*generate_training_data(), Settings(depth=depth, rounds=15))
    inputs = generate_training_data(20_001, seed=1)[0]
    values = to_matrix(inputs)
    booster = xgboost.Booster(model_file=bytearray(json.dumps(model.booster).encode()))
    scores = model.predict(inputs)
    np.testing.assert_allclose(scores, booster.inplace_predict(values.clip(-1e37, 1e37)), rtol=1e-5)
    for size in (0, 1, 31, 32, 255, 256, 257, 1_000):
        np.testing.assert_array_equal(model.predict(inputs.head(size)), scores[:size])
        np.testing.assert_array_equal(model.predict_matrix(np.asfortranarray(values[:size])), scores[:size])


def test_split_boundary_values_match_xgboost(model):
    trees = model.booster["learner"]["gradient_booster"]["model"]["trees"]
    splits = np.array([value for tree in trees for value in tree["split_conditions"]], np.float32)
    near = np.concatenate([splits, np.nextafter(splits, np.float32(-np.inf)), [np.nan] * 50]).clip(
        -1e37, 1e37
    )
    values = np.random.default_rng(0).choice(near, size=(5_000, len(model.features)))
    booster = xgboost.Booster(model_file=bytearray(json.dumps(model.booster).encode()))
    for rows in (values, values[:31]):
        np.testing.assert_allclose(model.predict_matrix(rows), booster.inplace_predict(rows), rtol=1e-5)


def test_columns_are_matched_by_name(model):
    inputs = generate_training_data(50)[0]
    shuffled = pl.DataFrame([*reversed(inputs.get_columns()), pl.Series("other", ["x"] * 50)])
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(inputs))
    with pytest.raises(HushlakeError, match="no input column 'odd'"):
        model.predict(inputs.drop("odd"))


@pytest.mark.parametrize("values", [[1.0] * 6, [[1.0] * 5], [["secret"] * 6], [[1.0] * 6, [1.0]], 3])
def test_invalid_matrix_error_omits_values(model, values):
    with pytest.raises(HushlakeError, match="rows of 6 numbers") as caught:
        model.predict_matrix(values)
    assert "secret" not in str(caught.value)


def test_metrics_use_latest_rows(model):
    inputs, labels, times = generate_training_data()
    metrics = model.metrics
    assert (metrics.rows, metrics.positives, metrics.test_rows) == (3_000, labels.sum(), 300)
    assert metrics.split_time == times[2_700]
    flagged, truth = model.predict(inputs[2_700:]) >= model.threshold, labels[2_700:].to_numpy()
    assert metrics.test_positives == truth.sum()
    assert metrics.precision == pytest.approx(truth[flagged].mean())
    assert metrics.recall == pytest.approx(flagged[truth].mean())
    assert (
        metrics.pr_auc
        == PrecisionRecallCurve.from_scores(model.predict(inputs[2_700:]), truth).compute_area()
        > 2 * truth.mean()
    )


def test_test_split_does_not_affect_trees_or_threshold(model):
    inputs, labels, times = generate_training_data()
    other = train(inputs, pl.concat([labels[:2_700], ~labels[2_700:]]), times, FAST_SETTINGS)
    assert (other.booster, other.threshold) == (model.booster, model.threshold)
    assert other.metrics.precision == pytest.approx(1 - model.metrics.precision)


def test_the_split_follows_time_and_keeps_ties_together():
    inputs, labels, times = generate_training_data()
    metrics = train(inputs.reverse(), labels.reverse(), times.reverse().dt.date(), FAST_SETTINGS).metrics
    assert (metrics.split_time, metrics.test_rows) == (START + timedelta(days=1), 3_000 - 1_440)


def test_zones_do_not_move_the_split(model):
    inputs, labels, times = generate_training_data()
    for form in (times.dt.replace_time_zone(None), times.dt.convert_time_zone("Asia/Kolkata")):
        assert train(inputs, labels, form, FAST_SETTINGS).metrics == model.metrics


def test_column_names_are_not_regexes(model):
    inputs, labels, times = generate_training_data()
    renamed = pl.DataFrame({f"^{column.name}$": column for column in inputs})
    assert train(renamed, labels.alias("^y$"), times.alias("^t$"), FAST_SETTINGS).metrics == model.metrics


def test_unlabelled_rows_are_left_out():
    inputs, labels, times = generate_training_data()
    partial_labels = labels.cast(pl.Int8).scatter(range(2_000, 3_000), None)
    assert train(inputs, partial_labels, times, FAST_SETTINGS) == train(
        inputs[:2_000], labels[:2_000], times[:2_000], FAST_SETTINGS
    )


def test_explicit_and_default_threshold():
    inputs, labels, times = generate_training_data()
    assert train(inputs, labels, times, Settings(rounds=2, threshold=0.9)).threshold == 0.9
    assert train(inputs, pl.Series(np.arange(3_000) % 300 == 299), times, FAST_SETTINGS).threshold == 0.25


def test_monotone_constraint():
    inputs, labels, times = generate_training_data()
    grid = np.zeros((400, 6))
    grid[:, 0] = np.linspace(-4, 4, 400)
    steps = {
        sign: np.diff(train(inputs, labels, times, Settings(monotone={"^size$": sign})).predict_matrix(grid))
        for sign in (0, 1)
    }
    assert steps[0].min() < 0 <= steps[1].min() < steps[1].max()


def test_decimals_are_numbers():
    _, labels, times = generate_training_data()
    inputs = pl.DataFrame({"amount": [Decimal("0.75") if label else Decimal("0.25") for label in labels]})
    model = train(inputs, labels, times, FAST_SETTINGS)
    assert model.metrics.pr_auc == 1
    assert model.threshold == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, t: (x.with_columns(city=pl.lit("secret")), y, t), "'city' is String"),
        (lambda x, y, t: (x.with_columns(at=t), y, t), "'at' is Datetime"),
        (lambda x, y, t: (pl.DataFrame(), y, t), "no input columns"),
        (lambda x, y, t: (x, y.cast(pl.Int8) * 2, t), "other than 0 and 1"),
        (lambda x, y, t: (x, pl.Series(["secret"] * len(y)), t), "other than 0 and 1"),
        (lambda x, y, t: (x, y & False, t), "hold 0 positive"),
        (lambda x, y, t: (x, y | True, t), "and 0 negative"),
        (lambda x, y, t: (x[:0], y[:0], t[:0]), "hold 0 positive"),
        (lambda x, y, t: (x, y & (t < t[2_000]), t), "latest 10% of rows"),
        (lambda x, y, t: (x, y & (t > t[2_800]), t), "before the test part"),
        (lambda x, y, t: (x, y, t.dt.truncate("1y")), "longer time"),
        (lambda x, y, t: (x, y[1:], t), "2999 labels"),
        (lambda x, y, t: (x, y, t.shift()), "every labelled row"),
        (lambda x, y, t: (x, y, t.cast(pl.String)), "date or timestamp"),
        (lambda x, y, t: (x, y, t, Settings(monotone={"od": 1})), "Did you mean 'odd'"),
        (lambda x, y, t: (x, y, t, Settings(monotone={"odd": 2})), "monotone takes"),
        (lambda x, y, t: (x, y, t, Settings(threshold=25)), "threshold must"),
    ],
)
def test_invalid_training_input_is_reported(change, message):
    with pytest.raises(HushlakeError, match=message) as caught:
        train(*change(*generate_training_data()))
    assert "secret" not in str(caught.value)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1).filter(lambda r: max(y for _, y in r))
)
def test_the_curve_equals_its_definition(rows):
    scores, labels = np.array([score / 5 for score, _ in rows]), np.array([label for _, label in rows])
    curve = PrecisionRecallCurve.from_scores(scores, labels)
    assert curve.compute_area() == pytest.approx(
        np.mean([labels[scores >= positive_score].mean() for positive_score in scores[labels]])
    )

    def compute_f1(threshold):
        return 2 * labels[scores >= threshold].sum() / (labels.sum() + (scores >= threshold).sum())

    assert compute_f1(curve.find_best_threshold()) == pytest.approx(max(map(compute_f1, scores)))


def test_contributions_add_up_to_the_score(model):
    inputs = generate_training_data(100, seed=2)[0]
    contributions = model.explain(inputs)
    assert contributions.columns == [*model.features, "_baseline"] == model.explain(inputs.clear()).columns
    np.testing.assert_allclose(
        1 / (1 + np.exp(-contributions.to_numpy().sum(axis=1))), model.predict(inputs), 1e-4
    )
    assert (contributions["constant"] == 0).all()
    assert np.corrcoef(contributions["^size$"], inputs["^size$"])[0, 1] > 0.9
    assert next(iter(model.importance())) == "^size$"


@pytest.mark.slow
def test_the_chart_takes_any_feature_name(model):
    assert model.chart().startswith(b"\x89PNG")


def test_json_and_pickle_round_trip(model):
    inputs = generate_training_data(300)[0]
    for copy in (Model.from_json(model.to_json()), pickle.loads(pickle.dumps(model))):
        assert copy == model
        np.testing.assert_array_equal(copy.predict(inputs), model.predict(inputs))


@pytest.mark.slow
def test_scoring_does_not_load_xgboost(model):
    code = """import sys; from hushlake.models import Model
model = Model.from_json(sys.stdin.read())
print(model.predict_matrix([[1, None, 0, 0, 0, 0]])[0], "xgboost" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], input=model.to_json(), text=True)
    assert printed.split() == [str(model.predict_matrix([[1, np.nan, 0, 0, 0, 0]])[0]), "False"]


def test_newer_and_damaged_models_are_refused(model):
    text = model.to_json()
    with pytest.raises(HushlakeError, match="Upgrade hushlake"):
        Model.from_json(text.replace('"format":1', '"format":2'))
    loop = text.replace('"left_children":[1,', '"left_children":[0,')
    narrow = json.dumps(json.loads(text) | {"features": ["one"]})
    for damaged in (text[:-9], "[]", "{}", loop, narrow):
        with pytest.raises(HushlakeError, match="damaged"):
            Model.from_json(damaged)
