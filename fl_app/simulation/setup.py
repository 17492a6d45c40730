"""What a worker is told once about a run. Large arrays are named in it, and do not travel."""

import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data import shared
from clients.data.examples import Examples, Indices
from clients.tasks import AnyTask
from fl_app.config.schema import Config
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.model_parts import Base

_in_object_store: dict[str, bytes] = {}


@dataclass(frozen=True)
class SharedArray:
    file: str
    shape: tuple[int, ...]
    dtype: str
    reference: bytes
    """Refers to a copy in Ray's object store, for machines that lack the file."""

    @classmethod
    def of(cls, array: NDArray[Any], file: str, is_cluster: bool) -> "SharedArray":
        if is_cluster and file not in _in_object_store:
            import ray

            _in_object_store[file] = ray.cloudpickle.dumps(ray.put(np.asarray(array)))
            weakref.finalize(array, _in_object_store.pop, file)
        return cls(file, array.shape, array.dtype.str, _in_object_store.get(file, b""))

    def open(self) -> NDArray[Any]:
        if Path(self.file).exists():
            return shared.mapped(self.file, self.shape, self.dtype)
        import ray

        return ray.get(ray.cloudpickle.loads(self.reference))


@dataclass(frozen=True)
class Part:
    """Examples whose inputs are here, or are these rows of one of the shared arrays."""

    labels: Indices
    inputs: NDArray[Any] | None = None
    array: int = 0
    rows: Indices | None = None


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """It is sent, so that workers need no disk in common."""

    config: Config
    code: dict[str, str]
    folder: str
    """The working directory, from which a user's code may read files."""
    gpus: str
    hierarchy: Hierarchy
    task: AnyTask
    base: Base
    arrays: list[SharedArray] = field(default_factory=list)
    parts: dict[str, Part] = field(default_factory=dict)
    """`scoring`, and for client 3: `3`, `test-3` and, behind a frozen backbone, `poisoned-3`."""

    def add(self, name: str, examples: Examples, is_cluster: bool) -> None:
        if not (file := shared.file_of(examples.stored)):
            self.parts[name] = Part(examples.labels, inputs=examples.inputs)
            return
        files = [array.file for array in self.arrays]
        if file not in files:
            self.arrays.append(SharedArray.of(examples.stored, file, is_cluster))
            files.append(file)
        self.parts[name] = Part(examples.labels, array=files.index(file), rows=examples.rows)

    def examples(self) -> dict[str, Examples]:
        arrays = [array.open() for array in self.arrays]
        return {
            name: Examples(arrays[p.array] if p.inputs is None else p.inputs, p.labels, p.rows)
            for name, p in self.parts.items()
        }
