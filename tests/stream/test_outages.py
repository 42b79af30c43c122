"""Streaming with TLS, and during outages of the lake or the search index."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hushlake import HushlakeError
from hushlake.errors import UnavailableError
from hushlake.lake import Table
from hushlake.sources.kafka import client
from tests.project.projects import PAYMENTS, create_project, edit_config
from tests.project.test_scoring import NEW_EVENTS, OLD_EVENTS, assert_decisions_match_backfill
from tests.servers import Kafka
from tests.servers.base import HOST, find_free_port
from tests.servers.fixtures import run_server
from tests.stream.topics import (
    PaymentFeed,
    assert_each_decision_was_sent,
    drain,
    run_stream_thread,
    wait_for_rows,
    wait_until,
)

pytestmark = [pytest.mark.server, pytest.mark.slow]


class StrictKafka(Kafka):
    """A broker with TLS on its SASL listener and automatic topic creation disabled."""

    def prepare(self):
        command, key, pem = (
            super().prepare(),
            ec.generate_private_key(ec.SECP256R1()),
            serialization.Encoding.PEM,
        )
        name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
        self.certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), False)
            .sign(key, hashes.SHA256())
            .public_bytes(pem)
        )
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (store := self.directory / "store.pem").write_bytes(secret + self.certificate)
        settings = command[-1].read_text().replace("SASL_PLAINTEXT:SASL_PLAINTEXT", "SASL_PLAINTEXT:SASL_SSL")
        tls_settings = (
            f"ssl.keystore.type=PEM\nssl.keystore.location={store}\nauto.create.topics.enable=false\n"
        )
        command[-1].write_text(settings + tls_settings)
        return command


def test_tls_settings_and_missing_decisions_topic(project_directory, monkeypatch):
    with run_server(StrictKafka()) as kafka:
        feed = PaymentFeed(kafka)
        feed.send(NEW_EVENTS[:10])
        feed.url = feed.url.replace(kafka.bootstrap, kafka.sasl_bootstrap)
        monkeypatch.setenv("KAFKA_PASSWORD", kafka.password)
        login = (
            f'sasl.mechanism = "PLAIN", sasl.username = "{kafka.user}", sasl.password = "env:KAFKA_PASSWORD"'
        )
        project = feed.attach(project_directory, f'client = {{ security.protocol = "SASL_SSL", {login} }}')
        with monkeypatch.context() as patch, pytest.raises(HushlakeError, match="certificate"):
            patch.setattr(client, "TIMEOUT_SECONDS", 2)
            drain(project)
        (project_directory / "ca.pem").write_bytes(kafka.certificate)
        edit_config(project_directory, "client = {", 'client = { ssl.ca.location = "ca.pem",')
        with pytest.raises(HushlakeError, match="takes no decisions on topic 'absent'"):
            drain(edit_config(project_directory, feed.decisions_topic, "absent"))
        project = edit_config(project_directory, "absent", feed.decisions_topic)
        assert drain(project).rows == 10
        assert_each_decision_was_sent(project, feed)


def test_decisions_continue_during_lake_outage(kafka, project_directory, monkeypatch, caplog):
    feed = PaymentFeed(kafka, 2)
    project = feed.attach(project_directory)

    def raise_unavailable(*_, **__):
        raise UnavailableError("The lake is down.")

    with run_stream_thread(project):
        feed.send(NEW_EVENTS[:100])
        wait_for_rows(project, OLD_EVENTS.height + 100)
        with monkeypatch.context() as patch:
            patch.setattr(Table, "commit", raise_unavailable)
            feed.send(NEW_EVENTS[100:200])
            wait_until(lambda: "lake is down" in caplog.text)
            feed.send(NEW_EVENTS[200:300])
            wait_until(lambda: feed.read_decisions().height == 300)
        wait_for_rows(project, OLD_EVENTS.height + 300)
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"][:300])
    assert_each_decision_was_sent(project, feed)


def test_ingestion_continues_during_index_outage(kafka, tmp_path, caplog):
    feed = PaymentFeed(kafka)
    create_project(
        tmp_path,
        PAYMENTS.format(id="") + f'[search]\nurl = "http://{HOST}:{find_free_port()}"\npatience = 0\n',
    )
    project = feed.attach(tmp_path)
    with run_stream_thread(project) as job:
        feed.send(NEW_EVENTS[:10])
        wait_until(lambda: "Trying again" in caplog.text)
        feed.send(NEW_EVENTS[10:20])
        wait_for_rows(project, 20)
    assert isinstance(job.exception(), UnavailableError)  # The final error reports the index lag.
