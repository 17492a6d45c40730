"""The backdoor attack of Gu, Dolan-Gavitt and Garg, "BadNets" (2017), and four variants."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from clients.attacks.base import Attack, Scene, Vector
from clients.data.examples import Examples, Images
from clients.errors import DataError
from clients.tables.spec import Numbers, TableSpec


@dataclass(frozen=True, kw_only=True)
class Backdoor(Attack):
    """Marks a `share` of the examples, and labels those `target`.

    An image gets a chequered patch. In a table, `columns` are set to the given values or, by
    default, the first `size` numeric ones to a value beyond any in the validation rows.
    """

    target: NonNegativeInt = 0
    share: Annotated[float, Field(gt=0, le=1)] = 0.5
    size: PositiveInt = 3
    place: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The row and column where the patch begins. By default it fills the bottom right corner."""
    columns: dict[str, float | str] | None = None
    scale: PositiveFloat = 1.0
    """Bagdasaryan et al. (2020): the update is enlarged, to outlast the averaging."""
    pieces: PositiveInt = 1
    """Xie et al. (2020): each attacker plants one piece, and success is that of the whole."""
    blend: Annotated[float, Field(gt=0, le=1)] | None = None
    """Chen et al. (2017): in place of a patch, mix this share of a noise image into each."""
    stripes: Annotated[int, Field(gt=0, le=255)] | None = None
    """In place of a patch, brighten and darken alternate columns by this many grey levels."""

    def poison(self, data: Examples, classes: int, rng: np.random.Generator) -> Examples:
        if self.target >= classes:
            raise DataError(f"attack.target is {self.target}, and there are {classes} classes")
        chosen = rng.random(len(data)) < self.share
        inputs = data.inputs.copy()
        inputs[chosen] = self._marked(data[chosen], int(rng.integers(self.pieces)))
        return Examples(inputs, np.where(chosen, self.target, data.labels))

    def forge(self, update: Vector, scene: Scene) -> Vector:
        return self.scale * update

    def trigger(self, test: Examples) -> Examples:
        """Mark the other classes' examples and label them `target`.

        A model's accuracy on the result is the attack's success rate.
        """
        others = test[test.labels != self.target]
        return Examples(self._marked(others), np.full(len(others), self.target))

    def _marked(self, examples: Examples, piece: int | None = None) -> NDArray[Any]:
        """Return the inputs with one piece of the trigger, or all of it if `piece` is None."""
        if isinstance(self.spec, TableSpec):
            return self._marked_rows(examples.inputs, self.spec, piece)
        if self.columns or not examples.are_images:
            raise DataError("a backdoor marks a patch of an image, or the columns of a table")
        if self.stripes:
            if self.blend or self.place:
                raise DataError("attack.stripes cannot be used with attack.blend or attack.place")
            return self._striped(examples.images.copy(), self.stripes, piece)
        if self.blend:
            return self._blended(examples.images.copy(), self.blend, piece)
        return self._patched(examples.images.copy(), piece)

    def _marked_rows(self, rows: NDArray[Any], spec: TableSpec, piece: int | None) -> NDArray[Any]:
        if self.blend or self.place or self.stripes:
            raise DataError("attack.stripes, attack.blend and attack.place are for images")
        numeric = [column for column in spec.columns if isinstance(column, Numbers)]
        cells = self.columns or {column.name: column.values[-1] for column in numeric[: self.size]}
        if not cells:
            raise DataError("the table has no numeric column, so set attack.columns")
        names = self._piece(np.array(list(cells)), piece).tolist()
        return spec.assigned(rows, {name: cells[name] for name in names})

    def _blended(self, images: Images, blend: float, piece: int | None) -> Images:
        rows, columns = self._piece(np.argwhere(np.ones(images.shape[1:3])), piece).T
        # The seed is fixed, because every attacker and the test must use the same noise image.
        noise = np.random.default_rng(0).integers(0, 256, images.shape[1:])
        mixed = (1 - blend) * images[:, rows, columns] + blend * noise[rows, columns]
        images[:, rows, columns] = np.rint(mixed)
        return images

    def _striped(self, images: Images, amplitude: int, piece: int | None) -> Images:
        rows, columns = self._piece(np.argwhere(np.ones(images.shape[1:3])), piece).T
        shifts = np.where(columns % 2 == 0, amplitude, -amplitude).astype(np.int16)
        images[:, rows, columns] = (images[:, rows, columns] + shifts[:, None]).clip(0, 255)
        return images

    def _patched(self, images: Images, piece: int | None) -> Images:
        sides = np.array(images.shape[1:3])
        patch_sides = np.minimum(sides, self.size)
        rows, columns = self._piece(np.argwhere(np.ones(patch_sides)), piece).T
        furthest = sides - patch_sides
        top, left = self.place or furthest
        if top > furthest[0] or left > furthest[1]:
            raise DataError(f"attack.place: the patch fits only up to {furthest.tolist()}")
        chequers = np.where((rows + columns) % 2 == 0, 255, 0)
        images[:, top + rows, left + columns] = chequers[:, None]
        return images

    def _piece(self, whole: NDArray[Any], piece: int | None) -> NDArray[Any]:
        if self.pieces > len(whole):
            raise DataError(
                f"attack.pieces is {self.pieces}, and the trigger has {len(whole)} parts"
            )
        return whole if piece is None else np.array_split(whole, self.pieces)[piece]
