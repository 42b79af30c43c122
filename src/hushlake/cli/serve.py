"""`hushlake serve`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hushlake.cli.output import CURRENT_DIRECTORY, ProjectDirectory, print_notice

app = typer.Typer()


@app.command(epilog="Example: hushlake serve --port 8080 --watch")
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    warm: Annotated[
        bool, typer.Option("--warm", help="Open tables with models at startup, not on their first event.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Also load files as they arrive.")] = False,
    stream: Annotated[
        bool, typer.Option("--stream", help="Also read the tables' topics and streams.")
    ] = False,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its key, if that is in another file.")] = None,
    max_body_mb: Annotated[int, typer.Option(min=1, help="Refuse larger requests.")] = 6,
    request_seconds: Annotated[
        float, typer.Option(min=0.1, help="Drop a request that takes longer to arrive.")
    ] = 30,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Score events, and serve records, search, releases and the console over HTTP."""
    import logging

    from hushlake.config.roles import OWNER
    from hushlake.governance import tokens
    from hushlake.project.facade import Project
    from hushlake.server import serving

    project = Project.open(directory)
    issued = tokens.load_tokens(project)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("hushlake").setLevel(logging.INFO)

    def on_listening(address: str, private: bool) -> None:
        if not issued and sys.stderr.isatty():  # Anywhere else, the token would be left in a log.
            owner_token = tokens.issue_token(project, OWNER, OWNER).to_bearer(project.key)
            print_notice(f"Here is a token with every right. It is shown only once.\n\n  {owner_token}\n")
        elif not any(token.state == "active" for token in issued):
            print_notice(
                f"No token is active yet. Make one, with no restart: hushlake token issue me --role {OWNER}"
            )
        if not private:
            print_notice(
                "Warning: tokens and raw events will cross the network unencrypted. Give --tls-cert."
            )
        print_notice(f"Listening on {address}. Press Ctrl-C to stop.")

    limits = max_body_mb << 20, request_seconds
    serving.serve(
        project,
        serving.ServerSettings(host, port, tls_cert, tls_key, *limits, warm, watch, stream),
        on_listening,
    )
