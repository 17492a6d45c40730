"""What is particular to a run's labels. Importing this does not import PyTorch."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from clients.tasks.base import Task
from clients.tasks.classification import Classification
from clients.tasks.client_app import ClientAppTask

if TYPE_CHECKING:
    AnyTask = Task
else:
    # Every kind of task. A task in a message or a file is read back as the one that `kind` names.
    AnyTask = Annotated[Classification | ClientAppTask, Field(discriminator="kind")]
