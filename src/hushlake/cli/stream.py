"""Commands for Kafka and Kinesis: `stream`, and `flink`, which writes an optional upstream job."""

import logging
import signal
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from hushlake.cli.output import CURRENT_DIRECTORY, Json, ProjectDirectory, pluralize, print_json
from hushlake.errors import HushlakeError

app = typer.Typer()


@app.command(epilog="Example: hushlake stream payments --until-caught-up")
def stream(
    tables: Annotated[
        list[str] | None,
        typer.Argument(metavar="TABLE", help="Default: all with a kafka:// or kinesis:// source."),
    ] = None,
    until_caught_up: Annotated[
        bool, typer.Option("--until-caught-up", help="Stop once what the topics hold now is stored.")
    ] = False,
    retry: Annotated[bool, typer.Option("--retry", help="First retry the rejected messages.")] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Continue past lost messages, and reject those that fail.")
    ] = False,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Mask and score live events into the lake. On Kafka it sends decisions back, and workers can share."""
    stop = Event()

    def request_stop(signal_number: int, _: object) -> None:
        stop.set()
        signal.signal(signal_number, signal.SIG_DFL)  # A second signal ends it at once, which loses nothing.

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hushlake").setLevel(logging.INFO)
    from hushlake.project.facade import Project
    from hushlake.sources.stream_runner import stream

    reports = stream(
        Project.open(directory), tables, stop, None, until_caught_up, retry=retry, accept_loss=accept_loss
    )
    if as_json:
        print_json([asdict(report) for report in reports])
    for report in () if as_json else reports:
        print(f"{report.table}: {pluralize(report.rows, 'new row')}.")
        notes = [
            report.decisions
            and f"Made {pluralize(report.decisions, 'decision')} and flagged {report.flagged:,}.",
            report.resent
            and f"Sent {pluralize(report.resent, 'stored decision')} that Kafka might have lacked.",
            report.updated and f"Updated {pluralize(report.updated, 'row')}.",
            report.deleted and f"Deleted {pluralize(report.deleted, 'row')}.",
            report.repeats and f"Left out {pluralize(report.repeats, 'repeated event')}.",
            report.dropped and f"Left out {pluralize(report.dropped, 'erased or expired event')}.",
            report.rejected
            and f"Rejected {pluralize(report.rejected, 'message')}. "
            "See why with `hushlake status --rejected`.",
            report.inexact
            and f"Flink's features may differ from training's for {pluralize(report.inexact, 'event')}.",
            report.strays
            and f"Flink's windows may hold {pluralize(report.strays, 'event')} that the lake does not.",
        ]
        for note in filter(None, notes):
            print(f"  {note}")


@app.command(epilog="Example: hushlake flink card -o card_job.sql")
def flink(
    sets: Annotated[list[str], typer.Argument(metavar="FEATURE_SET", help="Every set that the models read.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: print it.")] = None,
    wait: Annotated[
        int,
        typer.Option(
            min=0, max=86_400_000, metavar="SECONDS", help="Allowed lateness. It delays every event."
        ),
    ] = 5,
    kafka: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A setting for Flink's Kafka clients.")
    ] = None,
    checkpoint_dir: Annotated[
        str | None,
        typer.Option(metavar="URI", help="For Flink's checkpoints. Default: the cluster's, or else /tmp."),
    ] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Write a Flink SQL job that computes window features from topic to topic, for `stream` to score."""
    from hushlake.project.facade import Project
    from hushlake.sources.kafka.flink.job import build_flink_job

    if not all("=" in setting for setting in kafka or ()):
        raise HushlakeError("Write each --kafka as NAME=VALUE, such as security.protocol=SSL.")
    properties = dict(setting.split("=", 1) for setting in kafka or ())
    script = build_flink_job(
        Project.open(directory), sets, timedelta(seconds=wait), properties, checkpoint_dir
    )
    if output is None:
        print(script, end="")
    else:
        output.write_text(script, encoding="utf-8")
        print(f"Wrote {output}. Submit it with Flink's bin/sql-client.sh -f, then: hushlake stream")
