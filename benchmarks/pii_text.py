"""PII detection in text, compared with peers: python -m benchmarks.pii_text [--quick]

pii_text_scores.py defines precision and recall.
"""

import json
import os
import sys

import polars as pl

from benchmarks import pii_text_data as data
from benchmarks.harness import CACHE, install_peer, measure_best_seconds, print_table, run_script
from benchmarks.pii_text_peers import PRESIDIO, SCRIPT_DIRECTORY, TRANSFORMER_PEERS, predict_spans
from benchmarks.pii_text_scores import CORE, compute_precision, compute_recall, count_characters, find_by_row
from hushlake.pii.detector import Detector
from hushlake.pii.text import find_spans

SAMPLE_CHARACTER_COUNT = 40_000  # per corpus, for the transformer peers


def get_texts(sets):
    return {name: [document["text"] for document in documents] for name, documents in sets.items()}


def format_scores(counts):
    return f"{compute_precision(counts):.3f}, {compute_recall(counts):.3f}"


def run_datafog(sets, *output_path):
    input_path = CACHE / "pii_text_sets.json"
    input_path.write_text(json.dumps(sets))
    python = install_peer("datafog-core", "datafog-core")
    return run_script(python, SCRIPT_DIRECTORY / "datafog_text.py", input_path, *output_path)


def collect_findings(sets):
    """Return each text's (start, end, type) spans by tool and set, and Presidio's speed."""
    spans_by_tool = {"hushlake": {name: find_by_row(texts) for name, texts in sets.items()}}
    spans_by_tool["Presidio"], presidio_speed = predict_spans(PRESIDIO, sets)
    run_datafog(sets, output_path := CACHE / "pii_text_found.json")
    spans_by_tool["datafog-core"] = json.loads(output_path.read_text())
    return spans_by_tool, presidio_speed


def report_languages():
    rows = []
    for name, documents in (data.load_test_splits() | data.load_language_sets()).items():
        counts = count_characters(documents, find_by_row([document["text"] for document in documents]))
        scores = (f"{compute(counts):.3f}" for compute in (compute_precision, compute_recall))
        rows.append((name, f"{len(documents):,}", f"{counts['expected', 'core']:,}", *scores))
    header = ("Set", "Texts", "Personal characters", "Precision", "Recall")
    print_table("Held-out text, by corpus and language", header, rows)


def report_transformer_peers(character_count):
    splits = data.load_test_splits()
    gold = {name: data.sample_documents(documents, character_count) for name, documents in splits.items()}
    spans_by_tool = {"hushlake": {name: find_by_row(texts) for name, texts in get_texts(gold).items()}}
    speeds = {}
    for tool, peer in TRANSFORMER_PEERS.items():
        spans_by_tool[tool], speeds[tool] = predict_spans(peer, get_texts(gold))
    counts = {
        name: [count_characters(documents, spans[name]) for spans in spans_by_tool.values()]
        for name, documents in gold.items()
    }
    counts["All, pooled"] = [sum(column[1:], column[0]) for column in zip(*counts.values(), strict=True)]
    rows = []
    for name, (hushlake_counts, *peers) in counts.items():
        miss_ratios = [hushlake_counts["missed", "core"] / max(peer["missed", "core"], 1) for peer in peers]
        ratios = ", ".join(f"{ratio:.2f}" for ratio in miss_ratios)
        rows.append((name, *map(format_scores, (hushlake_counts, *peers)), ratios))
    title = "Comparison with transformers"
    print_table(title, ("Sample", *spans_by_tool, "Missed, against each"), rows)
    print("\nKB per CPU second:", ", ".join(f"{tool} {speed * 1000:.2f}" for tool, speed in speeds.items()))


def report_accuracy(gold, spans_by_tool):
    rows, by_type = [], []
    for name, documents in gold.items():
        counts = [count_characters(documents, results[name]) for results in spans_by_tool.values()]
        miss_ratio = counts[0]["missed", "core"] / counts[1]["missed", "core"]
        rows.append((name, *map(format_scores, counts), f"{miss_ratio:.2f}"))
        for type in (*CORE, "POSTCODE", "DOB"):
            if character_count := counts[0]["expected", type]:
                recalls = (f"{compute_recall(tool_counts, type):.3f}" for tool_counts in counts)
                by_type.append((name, type, character_count, *recalls))
    title = "Precision and recall"
    print_table(title, ("Set", *spans_by_tool, "Missed, against Presidio"), rows)
    print_table("Recall by type", ("Set", "Type", "Characters", *spans_by_tool), by_type)


def report_false_alarms(technical, spans_by_tool):
    def format_flagged_share(lines):
        flagged = sum(any(type in ("PERSON", "ADDRESS") for *_, type in spans) for spans in lines)
        return f"{flagged / len(lines):.1%}"

    rows = [
        (
            name,
            len(lines),
            format_flagged_share(spans_by_tool["hushlake"][name]),
            format_flagged_share(spans_by_tool["Presidio"][name]),
        )
        for name, lines in technical.items()
    ]
    print_table(
        "Technical lines with a name or address, real ones included",
        ("Set", "Lines", "hushlake", "Presidio"),
        rows,
    )


def time_on_one_core(function):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    seconds = measure_best_seconds(function)
    os.sched_setaffinity(0, cores)
    return seconds


def report_speed(size, presidio_speed):
    sets, detector, rows = (
        {"prose": data.generate_prose(size), "logs": data.generate_logs(size)},
        Detector(),
        [],
    )
    datafog_seconds = run_datafog(sets)
    for name, texts in sets.items():
        column = pl.Series(texts)
        megabytes = column.str.len_bytes().sum() / 1e6

        def run(column=column):
            find_spans(column, detector)

        seconds = (measure_best_seconds(run), time_on_one_core(run), datafog_seconds[name])
        ratios = (f"{datafog_seconds[name] / duration:.1f}x" for duration in seconds[:2])
        rows.append((name, *(f"{megabytes / duration:.0f}" for duration in seconds), *ratios))
    header = (
        "Text",
        "hushlake",
        "hushlake, one core",
        "datafog-core, one core",
        "Ratio",
        "Ratio on one core",
    )
    print_table("MB/s on distinct rows", header, rows)
    row = pl.Series(["approved at terminal 4"])
    call_microseconds = measure_best_seconds(lambda: [find_spans(row, detector) for _ in range(1000)]) * 1000
    print(
        f"\nPresidio read the scored sets at {presidio_speed:.3f} MB per CPU second. One clean row takes"
        f" hushlake {call_microseconds:.0f} µs."
    )


def main(quick):
    CACHE.mkdir(parents=True, exist_ok=True)
    gold = {name: documents[:: 5 if quick else 1] for name, documents in data.load_labelled_sets().items()}
    technical = data.load_technical_sets(100 if quick else 1500)
    spans_by_tool, presidio_speed = collect_findings(get_texts(gold) | technical)
    report_languages()
    if data.CORPUS_DIRECTORY.is_dir() and not quick:  # the peers need 5 GB of downloads
        report_transformer_peers(SAMPLE_CHARACTER_COUNT)
    report_accuracy(gold, spans_by_tool)
    report_false_alarms(technical, spans_by_tool)
    report_speed(3_000_000 if quick else 30_000_000, presidio_speed)


if __name__ == "__main__":
    main("--quick" in sys.argv)
