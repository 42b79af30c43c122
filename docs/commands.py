"""Print the command reference from the commands' own help: python docs/commands.py > docs/commands.md"""

import typer

from hushlake.cli.main import app


def iter_sections(command, context):
    if children := getattr(command, "commands", None):
        for name, child in children.items():
            yield from iter_sections(child, child.context_class(child, context, name))
    else:
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"


root = typer.main.get_command(app)
print("# Commands\n\nEach command's `--help`. `make docs` writes this page.\n")
print(
    "\n".join(iter_sections(root, root.context_class(root, info_name="hushlake", terminal_width=100))), end=""
)
