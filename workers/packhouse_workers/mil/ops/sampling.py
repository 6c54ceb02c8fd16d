"""Sampling an image at places that another tensor gives."""

import torch
from torch import Tensor
from torch.nn import functional

from packhouse_workers.mil.ops.resizing import interpolated, sample_places
from packhouse_workers.mil.registry import operator


def _in_pixels(coordinates: Tensor, size: int, mode: str, align_corners: bool) -> Tensor:
    if mode == "unnormalized":
        return coordinates
    share = {"normalized_zero_to_one": coordinates, "normalized_minus_one_to_one": (coordinates + 1) / 2}[
        mode
    ]
    return share * (size - 1) if align_corners else share * size - 0.5


def _folded(index: Tensor, size: int, padding_mode: str) -> Tensor:
    """The pixel that stands in for one outside the image."""
    if padding_mode in ("constant", "border") or size == 1:
        return index.clamp(0, size - 1)
    period, mirror = {"reflection": (2 * size - 2, 2 * size - 2), "symmetric": (2 * size, 2 * size - 1)}[
        padding_mode
    ]
    return torch.minimum(index % period, mirror - index % period)


@operator
def resample(
    x: Tensor,
    coordinates: Tensor,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Tensor:
    height, width = x.shape[2:]
    across = _in_pixels(coordinates[..., 0].float(), width, coordinates_mode, align_corners)
    down = _in_pixels(coordinates[..., 1].float(), height, coordinates_mode, align_corners)
    batch = torch.arange(x.shape[0]).reshape(-1, 1, 1)

    def pixels(rows: Tensor, columns: Tensor) -> Tensor:
        rows, columns = rows.long(), columns.long()
        row, column = _folded(rows, height, padding_mode), _folded(columns, width, padding_mode)
        found = x[batch, :, row, column].movedim(-1, 1)
        inside = ((row == rows) & (column == columns)).unsqueeze(1)
        return found.where(inside, padding_value) if padding_mode == "constant" else found

    if sampling_mode == "nearest":
        return pixels((down + 0.5).floor(), (across + 0.5).floor())
    top, left = down.floor(), across.floor()
    upper, lower = (
        pixels(row, left).lerp(pixels(row, left + 1), (across - left)[:, None]) for row in (top, top + 1)
    )
    return upper.lerp(lower, (down - top)[:, None])


@operator
def affine(
    x: Tensor,
    transform_matrix: Tensor,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Tensor:
    matrices = transform_matrix.reshape(-1, 2, 3).expand(x.shape[0], 2, 3)
    grid = functional.affine_grid(matrices, [*x.shape[:2], output_height, output_width], align_corners)
    return resample(x, grid, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners)


def _corners(boxes: Tensor, mode: str) -> Tensor:
    """[box, first or last, row or column]"""
    boxes = boxes.double().reshape(-1, 2, 2)
    if mode.startswith("CENTER_SIZE"):
        boxes = torch.stack([boxes[:, 0] - boxes[:, 1] / 2, boxes[:, 0] + boxes[:, 1] / 2], 1)
    return boxes.flip(2) if mode.endswith("WIDTH_FIRST") else boxes


def _patch(image: Tensor, corners: Tensor, sizes: tuple[int, int], mode: str, pad_value: float) -> Tensor:
    for axis in (-2, -1):
        places = sample_places(float(corners[0, axis]), float(corners[1, axis]), sizes[axis], mode)
        if mode in ("DEFAULT", "UNALIGN_CORNERS"):
            # These two modes overshoot a box's edge by design, and stop at it.
            places = places.clamp(corners[:, axis].min(), corners[:, axis].max())
        outside = (places < 0) | (places > image.shape[axis] - 1)
        image = interpolated(image, axis, places).masked_fill(
            outside.reshape(-1, *[1] * (-axis - 1)), pad_value
        )
    return image


@operator
def crop_resize(
    x: Tensor,
    roi: Tensor | None = None,
    boxes: Tensor | None = None,
    box_indices: list[int] | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0.0,
) -> Tensor:
    """`boxes` replaced `roi` in iOS 17. A `roi` without an image's index applies to every image."""
    if roi is not None:
        boxes = roi.flatten(1)[:, -4:]
        images = [x[int(row[0])].unsqueeze(0) if len(row) == 5 else x for row in roi.flatten(1)]
    elif boxes is not None:
        images = [x[index] for index in box_indices or range(len(boxes))]
    else:
        raise ValueError("it has no boxes")
    corners = _corners(boxes, box_coordinate_mode) * spatial_scale
    if normalized_coordinates:
        corners = corners * (torch.tensor(x.shape[2:]) - 1)
    sizes = (target_height, target_width)
    return torch.stack(
        [
            _patch(image, box, sizes, sampling_mode, pad_value)
            for image, box in zip(images, corners, strict=True)
        ]
    )
