"""The description of a vision transformer. No bound covers one, so it is not a list of layers."""

from dataclasses import dataclass

from depthjax.architecture.base import Shape, by


@dataclass(frozen=True)
class Transformer:
    """A vision transformer with a class token and pre-norm blocks (Dosovitskiy and others 2021).

    Attributes:
        input_shape: The images' height, width and channels.
        classes: The number of logits, or None to output the class token's features.
        depth: The number of blocks, each with attention and then a perceptron.
        units: The width of each token. The perceptrons are four times as wide.
        heads: The number of attention heads.
        patch: The side of the square of pixels that becomes one token.
        branch_scale: The factor on each residual branch.
    """

    input_shape: Shape
    classes: int | None
    depth: int
    units: int
    heads: int
    patch: int
    branch_scale: float = 1.0

    def __post_init__(self) -> None:
        if min(self.depth, self.units, self.heads, self.patch) < 1:
            raise ValueError("depth, units, heads and patch must be at least 1")
        if self.units % self.heads:
            raise ValueError(f"its {self.units} units cannot be shared among {self.heads} heads")
        if any(side % self.patch for side in self.input_shape[:2]):
            raise ValueError(
                f"patches of {self.patch}×{self.patch} pixels do not tile {by(self.input_shape)} "
                "inputs. Change the size of the patches or of the images"
            )

    @property
    def on_branches(self) -> list[str]:
        """The names of the blocks in order. All their weights are on residual branches."""
        return [f"block{number}" for number in range(1, self.depth + 1)]

    @property
    def grid(self) -> tuple[int, int]:
        """The number of rows and of columns of patches."""
        return self.input_shape[0] // self.patch, self.input_shape[1] // self.patch
