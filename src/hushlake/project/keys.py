"""Create an owner key, for programs that set up a project without `Project.init`."""

from hushlake.workspace.keys import create_owner_key

__all__ = ["create_owner_key"]
