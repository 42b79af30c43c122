"""`hushlake token`."""

from typing import Annotated

import typer

from hushlake.cli.output import (
    CURRENT_DIRECTORY,
    Json,
    ProjectDirectory,
    print_json,
    print_notice,
    print_table,
)

app = typer.Typer()
token = typer.Typer(
    help="Issue, list and revoke the server's tokens.",
    epilog="Example: hushlake token issue checkout --role scorer",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(token, name="token")
Name = Annotated[str, typer.Argument(help="What the audit log calls the token's holder.")]


@token.command(epilog="Example: TOKEN=$(hushlake token issue checkout --role scorer --days 90)")
def issue(
    name: Name,
    role: Annotated[str, typer.Option(help="A role of hushlake.toml, or owner, which has every right.")],
    days: Annotated[int | None, typer.Option(min=1, max=36_500, help="Expire after this many days.")] = None,
    directory: ProjectDirectory = CURRENT_DIRECTORY,
    as_json: Json = False,
) -> None:
    """Make a token, and print it once."""
    from hushlake.governance import tokens
    from hushlake.project.facade import Project

    project = Project.open(directory)
    key, new_token = project.key, tokens.issue_token(project, name, role, days)
    if as_json:
        details = {
            "name": name,
            "role": role,
            "expires_at": new_token.expires_at,
            "token": new_token.to_bearer(key),
        }
        print_json(
            details
            | {"aws_access_key_id": new_token.id, "aws_secret_access_key": new_token.derive_secret(key)}
        )
        return
    print(new_token.to_bearer(key))
    print_notice(
        "Send it as `Authorization: Bearer TOKEN`. For boto3, its two halves are the key id and the secret."
    )


@token.command("list", epilog="Example: hushlake token list")
def list_tokens(directory: ProjectDirectory = CURRENT_DIRECTORY, as_json: Json = False) -> None:
    """Show each token's name, role and state, but not its secret."""
    import polars as pl
    from msgspec.structs import asdict

    from hushlake.governance import tokens
    from hushlake.project.facade import Project

    rows = [
        asdict(issued) | {"state": issued.state} for issued in tokens.load_tokens(Project.open(directory))
    ]
    if as_json:
        print_json(rows)
    elif rows:
        columns = ("name", "role", "state", "issued_at", "expires_at")
        print_table(pl.DataFrame(rows, infer_schema_length=None).select(columns))
    else:
        print_notice("There are no tokens. Make one with `hushlake token issue NAME --role ROLE`.")


@token.command(epilog="Example: hushlake token revoke checkout")
def revoke(name: Name, directory: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """End a token. A running server refuses it from its next request."""
    from hushlake.governance import tokens
    from hushlake.project.facade import Project

    tokens.revoke_token(Project.open(directory), name)
    print_notice(f"Revoked {name!r}.")
