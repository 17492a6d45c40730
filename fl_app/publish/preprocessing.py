"""The input specs as tensor operations, so that they travel inside an exported model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clients.data.images import ImageSpec
from clients.specs import InputSpec
from clients.tables.spec import (
    HASH_CODES,
    Categories,
    Numbers,
    TableSpec,
    hashed_inputs,
)
from clients.training.jobs import normalise


class Preprocessing(nn.Module):
    """For arrays, which a model takes as they are."""

    free_axes: tuple[int, ...] = (0,)

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        self.shape = spec.shape

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.float()

    def example(self, count: int) -> Tensor:
        return torch.randn(count, *self.shape)

    def describe(self) -> dict[str, Any]:
        return {"kind": "arrays", "dtype": "float32", "shape": list(self.shape)}


class ImagePreprocessing(Preprocessing):
    """Takes [image, height, width, 3] in RGB, of any size."""

    free_axes = (0, 1, 2)

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        spans = set(spec.ranges.values())
        self.span = spans.pop() if len(spans) == 1 else None

    def forward(self, images: Tensor) -> Tensor:
        if (
            images.ndim != 4
            or images.shape[3] != 3
            or not (self.span or images.dtype == torch.uint8)
        ):
            raise ValueError(
                f"the model takes {self.describe()['dtype']} images as [image, height, width, 3], "
                f"and got {images.dtype} in shape {list(images.shape)}"
            )
        if self.span and images.dtype != torch.uint8:
            low, high = self.span
            levels = (images.double() - low) * (256 / (high - low or 1))
            images = torch.where(levels > 0, levels.clamp(max=255), 0).to(torch.uint8)
        channels, height, width = self.shape
        rows, columns = _windows(images, 1, height), _windows(images, 2, width)
        # Sums of whole numbers are exact, so that every runtime rounds the means alike.
        sums = rows @ images.permute(0, 3, 1, 2).float() @ columns.T
        if channels == 1:
            red, green, blue = sums.split(1, dim=1)
            sums = green + 0.299 * (red - green) + 0.114 * (blue - green)
        return normalise((sums / (rows.sum(1, keepdim=True) * columns.sum(1))).round())

    def example(self, count: int) -> Tensor:
        _, height, width = self.shape
        levels = torch.rand(count, height + count, width + 2 * count, 3)
        low, high = self.span or (0, 256)
        return (low + levels * (high - low)).to(torch.float32 if self.span else torch.uint8)

    def describe(self) -> dict[str, Any]:
        dtype, span = ("float32", self.span) if self.span else ("uint8", (0, 255))
        return {"kind": "images", "dtype": dtype, "shape": ["height", "width", 3], "range": [*span]}


def _windows(images: Tensor, axis: int, count: int) -> Tensor:
    """[new pixel, old pixel]: 1 where the two overlap."""
    length, device = images.shape[axis], images.device
    new, old = torch.arange(count, device=device)[:, None], torch.arange(length, device=device)
    return (((old + 1) * count > new * length) & (old * count < (new + 1) * length)).float()


class TablePreprocessing(Preprocessing):
    """Takes [row, column]: numbers as they are, and each category's code."""

    sources: Tensor
    kinds: Tensor
    codes: Tensor
    knots: Tensor
    widths: Tensor
    rises: Tensor
    lowest: Tensor
    first_hashes: Tensor

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec)
        self.spec, self.columns, self.hashed = spec, spec.columns, spec.hashed
        most = max((len(c.values) - 1 for c in spec.columns if isinstance(c, Numbers)), default=1)
        knots, widths, rises = np.zeros((3, len(spec.columns), most))
        lowest, inputs = np.zeros(len(spec.columns)), []
        widths += 1
        for n, column in enumerate(spec.columns):
            if isinstance(column, Numbers):
                used = np.s_[n, : len(column.values) - 1]
                knots[used], widths[used] = column.values[:-1], np.diff(column.values)
                rises[used], lowest[n] = np.diff(column.ranks), column.ranks[0]
                inputs += [(n, _RANK, 0), (n, _MISSING, 0)][: column.width]
            else:
                inputs += [(n, _CATEGORY, code) for code in range(column.width)]
        sources, kinds, codes = torch.tensor(inputs, dtype=torch.int64).reshape(-1, 3).T.clone()
        self.register_buffer("sources", sources.clone())
        self.register_buffer("kinds", kinds.clone())
        floats = {
            "codes": codes,
            "knots": knots,
            "widths": widths,
            "rises": rises,
            "lowest": lowest,
            "first_hashes": [c.width if c.kind == "categories" else np.inf for c in spec.columns],
        }
        for name, values in floats.items():
            self.register_buffer(name, torch.as_tensor(values).float())

    def forward(self, rows: Tensor) -> Tensor:
        if rows.ndim != 2 or rows.shape[1] != len(self.columns):
            raise ValueError(f"the model takes rows of {len(self.columns)} columns")
        rows = rows.float()
        is_missing = rows.isnan()
        passed = ((rows[..., None] - self.knots) / self.widths).clamp(0, 1)
        ranks = torch.where(is_missing, 0, self.lowest + (passed * self.rises).sum(2))
        flags = torch.where(
            self.kinds == _MISSING,
            is_missing.float()[:, self.sources],
            (rows[:, self.sources] == self.codes).float(),
        )
        inputs = torch.where(self.kinds == _RANK, ranks[:, self.sources], flags)
        return torch.cat([inputs, self._hashed_inputs(rows)], 1) if self.hashed else inputs

    def _hashed_inputs(self, rows: Tensor) -> Tensor:
        is_hash = (rows >= self.first_hashes) & self.first_hashes.isfinite()
        codes = torch.where(is_hash, rows, 0).long()
        positions = torch.arange(len(self.columns), device=rows.device)
        inputs = rows.new_zeros(rows.shape[0], self.hashed)
        for places in hashed_inputs(codes, positions, self.hashed):
            inputs = inputs.scatter_add(1, places, self.spec.hash_weight * is_hash.float())
        return inputs

    def example(self, count: int) -> Tensor:
        return self.knots[:, 0] + self.widths[:, 0] * torch.randint(3, (count, len(self.columns)))

    def describe(self) -> dict[str, Any]:
        columns: list[dict[str, Any]] = []
        for column in self.columns:
            columns.append({"name": column.name, "kind": self.spec.reading.kinds[column.name]})
            if isinstance(column, Categories):
                columns[-1] |= {"categories": column.values, "hashes": HASH_CODES}
        return {"kind": "table", "dtype": "float32", "shape": [len(columns)], "columns": columns}


_RANK, _MISSING, _CATEGORY = range(3)


def preprocessing_for(spec: InputSpec) -> Preprocessing:
    if isinstance(spec, ImageSpec):
        return ImagePreprocessing(spec)
    return TablePreprocessing(spec) if isinstance(spec, TableSpec) else Preprocessing(spec)
