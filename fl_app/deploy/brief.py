"""What travels down with each model, so that every site agrees on the run, round and classes."""

from typing import Annotated

from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, Field

from clients.data.images import ImageSpec


class Brief(BaseModel, frozen=True):
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    classes: tuple[str, ...]
    spec: ImageSpec
    number: int = 0
    step: int = 0
    is_farewell: bool = False

    def record(self, **changes: int) -> ConfigRecord:
        return ConfigRecord({"json": self.model_copy(update=changes).model_dump_json()})

    @classmethod
    def take_from(cls, content: RecordDict) -> "Brief":
        return cls.model_validate_json(str(content.pop("brief")["json"]))
