"""The input specs as tensor operations, so that they travel inside an exported model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clients.data.images import ImageSpec
from clients.data.reading import MISSING
from clients.specs import InputSpec
from clients.tables.spec import (
    HASH_CODES,
    MISSING_CODE,
    SHORT_HASHES,
    Categories,
    Numbers,
    TableSpec,
    hashed_inputs,
)
from clients.training.jobs import normalise


class Preprocessing(nn.Module):
    """For arrays, which a model takes as they are."""

    free_axes: tuple[int, ...] = (0,)
    """The axes of the input that may have any length."""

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
        # The values that are black and white. None if the run's images had 8 bits or mixed ranges.
        spans = set(spec.ranges.values())
        self.span = spans.pop() if len(spans) == 1 else None

    def forward(self, images: Tensor) -> Tensor:
        is_rgb = images.ndim == 4 and images.shape[3] == 3
        if not is_rgb or (images.dtype != torch.uint8 and not self.span):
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
    """Takes [row, column]: numbers as they are, each category's code, and NaN where one is missing.

    A number's rank is a piecewise linear function of it. It starts at the column's `lowest` rank,
    and gains each segment's `rises` as the number passes along that segment's `widths`.
    """

    # [column, segment]
    knots: Tensor
    widths: Tensor
    rises: Tensor
    # [column]
    lowest: Tensor
    is_categorical: Tensor
    # [input]: the column that it comes from, what it shows, and the short hash that sets it
    sources: Tensor
    roles: Tensor
    short_hashes: Tensor

    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec)
        self.spec, self.columns = spec, spec.columns
        count = len(spec.columns)
        most = max((len(c.values) - 1 for c in spec.columns if isinstance(c, Numbers)), default=1)
        knots, rises = np.zeros((2, count, most), np.float32)
        widths, lowest = np.ones_like(knots), np.zeros(count, np.float32)
        inputs = []
        for n, column in enumerate(spec.columns):
            if isinstance(column, Categories):
                inputs += [(n, _CATEGORY, short_hash) for short_hash in column.own_inputs]
                continue
            used = np.s_[n, : len(column.values) - 1]
            knots[used], widths[used] = column.values[:-1], np.diff(column.values)
            rises[used], lowest[n] = np.diff(column.ranks), column.ranks[0]
            inputs.append((n, _RANK, 0))
            if column.flags_missing:
                inputs.append((n, _IS_MISSING, 0))
        sources, roles, short_hashes = np.array(inputs, np.int64).reshape(-1, 3).T
        buffers = {
            "knots": knots,
            "widths": widths,
            "rises": rises,
            "lowest": lowest,
            "is_categorical": [isinstance(column, Categories) for column in spec.columns],
            "sources": sources,
            "roles": roles,
            "short_hashes": short_hashes,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(np.array(values)))

    def forward(self, rows: Tensor) -> Tensor:
        if rows.ndim != 2 or rows.shape[1] != len(self.columns):
            raise ValueError(f"the model takes rows of {len(self.columns)} columns")
        rows = rows.float()
        is_missing = rows.isnan()
        passed = ((rows[..., None] - self.knots) / self.widths).clamp(0, 1)
        ranks = torch.where(is_missing, 0, self.lowest + (passed * self.rises).sum(2))
        has_code = self.is_categorical & (rows >= 0)
        codes = torch.where(has_code, rows, 0).long()
        short_hashes = torch.where(has_code, codes % SHORT_HASHES, MISSING_CODE)
        is_match = (short_hashes[:, self.sources] == self.short_hashes) & (self.roles == _CATEGORY)
        flags = torch.where(
            self.roles == _IS_MISSING, is_missing.float()[:, self.sources], is_match.float()
        )
        inputs = torch.where(self.roles == _RANK, ranks[:, self.sources], flags)
        if not self.spec.hashed:
            return inputs
        positions = torch.arange(len(self.columns), device=rows.device)
        is_common = is_match.float() @ (self.sources[:, None] == positions).float()
        weights = self.spec.hash_weight * has_code.float() * (1 - is_common)
        shared = rows.new_zeros(rows.shape[0], self.spec.hashed)
        for places in hashed_inputs(codes, positions, self.spec.hashed):
            shared = shared.scatter_add(1, places, weights)
        return torch.cat([inputs, shared], 1)

    def example(self, count: int) -> Tensor:
        return self.knots[:, 0] + self.widths[:, 0] * torch.randint(3, (count, len(self.columns)))

    def describe(self) -> dict[str, Any]:
        columns = []
        for column in self.columns:
            note: dict[str, Any] = {
                "name": column.name,
                "kind": self.spec.reading.kinds[column.name],
            }
            if isinstance(column, Categories):
                if self.spec.reading.is_format_2:
                    note["categories"] = column.values
                else:
                    note["hashes"] = HASH_CODES
            columns.append(note)
        table = {"kind": "table", "dtype": "float32", "shape": [len(columns)]}
        return table | {"columns": columns, "missing": list(MISSING)}


_RANK, _IS_MISSING, _CATEGORY = range(3)


def preprocessing_for(spec: InputSpec) -> Preprocessing:
    if isinstance(spec, ImageSpec):
        return ImagePreprocessing(spec)
    if isinstance(spec, TableSpec):
        return TablePreprocessing(spec)
    return Preprocessing(spec)
