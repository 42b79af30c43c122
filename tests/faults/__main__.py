"""Run the fault injection campaign: `python -m tests.faults [SCENARIO]...`. Exits with 1 on any violation."""

import argparse
import itertools
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.faults.campaign import FaultReport, ScenarioContext
from tests.faults.feeds import KafkaEvents, KinesisEvents
from tests.faults.launcher import Launcher
from tests.servers import Kafka, MinIO, OpenSearch, PostgreSQL, Valkey
from tests.servers.moto import Moto
from tests.servers.registry import SchemaRegistry

FILE_COMMANDS = ["run", "release", "forget", "serve"]


def run_kills(context):
    for ids in (False, True) * 2:
        campaign = context.create_campaign(ids=ids)
        for name in context.sample_faults(FILE_COMMANDS * 15):
            campaign.kill(name)
        campaign.verify_final_state()


def run_first_run_kills(context):
    for _ in context.sample_faults(range(15)):
        context.create_campaign(killed_first=True).recover()


def run_concurrent_pairs(context):
    campaign = context.create_campaign()
    for name, other in context.sample_faults([*itertools.product(FILE_COMMANDS, FILE_COMMANDS)] * 4):
        campaign.run_concurrently(name, other)
    campaign.verify_final_state()


def run_full_disk(context):
    campaign = context.create_campaign(small=True)
    for name in context.sample_faults(FILE_COMMANDS * 12):
        campaign.fill_disk(name)
    campaign.verify_final_state()


def run_kafka_faults(context):
    server, campaign = context.enter_context(Kafka()), context.create_campaign(small=True)
    campaign.attach(KafkaEvents(server, 3))
    for name in context.sample_faults(["stream"] * 60 + ["forget"] * 10):
        campaign.kill(name)
    for name, other in context.sample_faults(
        [("stream", "stream"), ("stream", "forget"), ("forget", "stream")] * 5
    ):
        campaign.run_concurrently(name, other)
    for name in context.sample_faults(["stream"] * 10):
        campaign.fill_disk(name)
    for name in context.sample_faults(["stream"] * 4):
        campaign.inject_outage(server, name)
    campaign.verify_final_state()


def run_avro_faults(context):
    server, registry = context.enter_context(Kafka()), context.enter_context(SchemaRegistry())
    campaign = context.create_campaign()
    campaign.attach(KafkaEvents(server, 3, registry))
    for name in context.sample_faults(["stream"] * 10):
        campaign.kill(name)
    for name in context.sample_faults(["stream"] * 4):
        campaign.inject_outage(registry, name)
    campaign.verify_final_state()


def run_kinesis_faults(context):
    server, campaign = context.enter_context(Moto()), context.create_campaign(small=True)
    campaign.attach(KinesisEvents(server))
    for name in context.sample_faults(["stream", "run"] * 15 + ["forget"] * 4):
        campaign.kill(name)
    for name in context.sample_faults(["stream", "run"] * 3):
        campaign.fill_disk(name)
    for name in context.sample_faults(["stream", "run"] * 2):
        campaign.inject_outage(server, name)
    campaign.verify_final_state()


def run_database_faults(context):
    server = context.enter_context(PostgreSQL())
    campaign = context.create_campaign(ids=True, small=True, killed_first=True, postgresql=server)
    for name in context.sample_faults(["run"] * 30 + ["forget"] * 4):
        campaign.kill(name)
    for name, other in context.sample_faults([("run", "forget"), ("forget", "run")] * 3):
        campaign.run_concurrently(name, other)
    for name in context.sample_faults(["run"] * 6):
        campaign.fill_disk(name)
        campaign.inject_outage(server, name)
    campaign.verify_final_state()


def run_upsert_faults(context):
    campaign = context.create_campaign(ids=True, small=True, killed_first=True, upserts=True)
    for name in context.sample_faults(["run", "serve"] * 15 + ["forget"] * 6):
        campaign.kill(name)
    for name in context.sample_faults(["run", "serve", "forget"] * 2):
        campaign.fill_disk(name)
        campaign.run_concurrently(name, "forget")
    campaign.recover()
    campaign.attach(KafkaEvents(context.enter_context(Kafka()), 3))
    for name in context.sample_faults(["stream"] * 10):
        campaign.kill(name)
    campaign.verify_final_state()


def run_upsert_faults_on_s3(context):
    campaign = context.create_campaign(ids=True, upserts=True, s3=context.enter_context(MinIO()))
    for name in context.sample_faults(["run", "serve", "forget"] * 4):
        campaign.kill(name)
    campaign.verify_final_state()


def make_outage_scenario(server_class, option, command_names):
    def run_scenario(context):
        server = context.enter_context(server_class())
        campaign = context.create_campaign(**{option: server})
        for name in context.sample_faults(command_names):
            campaign.kill(name)
            campaign.inject_outage(server, name)
        campaign.verify_final_state()

    return run_scenario


SCENARIOS = {
    "kills": run_kills,
    "first": run_first_run_kills,
    "pairs": run_concurrent_pairs,
    "disk": run_full_disk,
    "kafka": run_kafka_faults,
    "avro": run_avro_faults,
    "kinesis": run_kinesis_faults,
    "database": run_database_faults,
    "upsert": run_upsert_faults,
    "upsert-s3": run_upsert_faults_on_s3,
    "valkey": make_outage_scenario(Valkey, "valkey", ["run", "forget", "serve"] * 5),
    "s3": make_outage_scenario(MinIO, "s3", FILE_COMMANDS * 3),
    "opensearch": make_outage_scenario(OpenSearch, "opensearch", ["run", "forget", "serve"] * 2),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", help=f"Default: all of {', '.join(SCENARIOS)}."
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=float, default=1, help="Fraction of each scenario's faults, up to 1.")
    parser.add_argument("--keep", type=Path, help="Empty directory in which to keep projects and logs.")
    options, fault_report = parser.parse_args(), FaultReport()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers stop too
    try:
        with tempfile.TemporaryDirectory() as temporary_directory, closing(Launcher()) as launcher:
            directory = (options.keep or Path(temporary_directory)).resolve()
            for name in options.scenarios or SCENARIOS:
                print(f"{name}…", file=sys.stderr)
                with ScenarioContext(
                    launcher, fault_report, directory, f"{options.seed} {name}", options.size
                ) as context:
                    SCENARIOS[name](context)
    finally:
        print(fault_report)
    return bool(fault_report.violation_messages)


if __name__ == "__main__":
    sys.exit(main())
