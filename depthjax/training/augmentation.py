"""Random changes to a batch of inputs. Pixels that move in from outside an image are zero."""

from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, PRNGKeyArray


def flip(images: Array, key: PRNGKeyArray) -> Array:
    """Mirror each image from left to right, with probability one half."""
    mirrored = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(mirrored, images[:, :, ::-1], images)


def shift(images: Array, key: PRNGKeyArray) -> Array:
    """Move each image by up to an eighth of its height and width."""
    down, across = (max(1, side // 8) for side in images.shape[1:3])
    padded = jnp.pad(images, ((0, 0), (down, down), (across, across), (0, 0)))
    limits = jnp.array([[2 * down + 1, 2 * across + 1, 1]])
    corners, shape = jax.random.randint(key, (len(images), 3), 0, limits), images.shape[1:]
    return jax.vmap(lambda image, at: lax.dynamic_slice(image, at, shape))(padded, corners)


def affine(images: Array, key: PRNGKeyArray) -> Array:
    """Rotate each image by up to 0.2 rad, scale it by 10%, shear it by 0.15, move it by 1/14."""
    height, width = images.shape[1:3]
    down, across = jnp.indices((height, width), images.dtype)
    down, across = down - (height - 1) / 2, across - (width - 1) / 2

    def warp(plane: Array, draws: Array) -> Array:
        cos, sin, scale = jnp.cos(0.2 * draws[0]), jnp.sin(0.2 * draws[0]), 1 + 0.1 * draws[1]
        sheared = across + 0.15 * draws[2] * down
        rows = scale * (cos * down - sin * sheared) + (height - 1) / 2 + draws[3] * height / 14
        columns = scale * (sin * down + cos * sheared) + (width - 1) / 2 + draws[4] * width / 14
        return map_coordinates(plane, [rows, columns], order=1)

    draws = jax.random.uniform(key, (len(images), 5), images.dtype, -1, 1)
    return jax.vmap(jax.vmap(warp, (2, None), 2))(images, draws)


def cutout(images: Array, key: PRNGKeyArray) -> Array:
    """Blank a rectangle of half the sides, whose centre is anywhere in the image."""
    sides = images.shape[1:3]
    centres = jax.random.randint(key, (len(images), 2), 0, jnp.array([sides]))
    rows, columns = (
        (jnp.arange(side)[None] - centres[:, axis, None] + side // 4)
        for axis, side in enumerate(sides)
    )
    down, across = (
        (at >= 0) & (at < side // 2) for at, side in zip((rows, columns), sides, strict=True)
    )
    return jnp.where(down[:, :, None, None] & across[:, None, :, None], 0, images)


# The position of each picks its random stream. Add new ones at the end, or old results change.
OF_IMAGES: dict[str, Callable[[Array, PRNGKeyArray], Array]] = {
    step.__name__: step for step in (flip, shift, affine, cutout)
}


def augmented(images: Array, key: PRNGKeyArray, steps: Collection[str]) -> Array:
    """Apply the named changes, always in the order of `OF_IMAGES`."""
    for stream, (name, step) in enumerate(OF_IMAGES.items()):
        if name in steps:
            images = step(images, jax.random.fold_in(key, stream))
    return images


def mixup(inputs: Array, labels: Array, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
    """Blend each input with the one before it. Also return that one's label and its share.

    The share is uniform up to a half. That is Beta(1, 1), with the larger part as the input's own.
    """
    shares = jax.random.uniform(key, (len(inputs),), inputs.dtype, 0, 0.5)
    spread = shares.reshape(-1, *[1] * (inputs.ndim - 1))
    return (1 - spread) * inputs + spread * jnp.roll(inputs, 1, 0), jnp.roll(labels, 1), shares
