"""Resources: the state outside the namespace through which one task can affect another."""

import os
from enum import Enum, auto
from typing import NamedTuple

from nbdag.observe.files.signatures import format_display_path


class ResourceType(Enum):
    FILE = auto()
    DATABASE = auto()  # A database in a file has the type `FILE` instead.
    ENVIRONMENT_VARIABLE = auto()
    RANDOM_STATE = auto()
    OPTIONS = auto()


class Resource(NamedTuple):
    resource_type: ResourceType
    # The name is an absolute path, or the name of a database, variable, generator module or setting group.
    name: str

    @property
    def is_setting(self) -> bool:
        """Whether the resource is state of this process, which a file or a database is not."""
        return self.resource_type not in (ResourceType.FILE, ResourceType.DATABASE)

    @property
    def label(self) -> str:
        """The text that names the resource on a graph edge.

        A label is never a Python identifier, so it cannot equal a variable's name: the file `data` has the
        label `./data`.
        """
        match self.resource_type:
            case ResourceType.FILE:
                path = format_display_path(self.name)
                return f"./{path}" if path.isidentifier() else path
            case ResourceType.DATABASE:
                return self.name
            case ResourceType.ENVIRONMENT_VARIABLE:
                return f"${os.fsencode(self.name).decode(errors='replace')}"
            case ResourceType.RANDOM_STATE:
                return f"{self.name} state"
            case ResourceType.OPTIONS:
                return f"{self.name} options"
