"""Each mask against a plain NumPy version of its definition, and the statistics of the draws."""

import math
from fractions import Fraction

import keras
import numpy as np
import pytest
from helpers import EXAMPLES, get_replaced_mask, make_indexed_batch, to_numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import tf_gridmix as gm
from tf_gridmix.augment.methods.cutmix import CutMixMethod
from tf_gridmix.augment.methods.gridmask import GridMaskMethod
from tf_gridmix.augment.methods.gridmix import GridMixMethod
from tf_gridmix.core import random_numbers
from tf_gridmix.core.backend import get_ops

shapes, seeds = st.lists(st.integers(1, 40), min_size=1, max_size=3), st.integers(0, 2**31)


def compute_beta(alpha, u, v):
    s, c = u ** (1 / alpha), math.cos(2 * math.pi * v)
    return np.clip(0.5 + c / 2 * math.sqrt((1 - s) / (s + c * c * (1 - s))), 0, 1)


def draw_masks_and_noise(method, sizes, seed):
    u = np.random.default_rng(seed).random((method.count_draws(len(sizes)), 6, 1), dtype="float32")
    xp = get_ops(u)
    mask = method.draw(xp, xp.convert_to_tensor(u), xp.convert_to_tensor(np.ones((6, 1), bool)), sizes)
    masks = [lines[rows] for lines, rows in zip(to_numpy(mask.lines), to_numpy(mask.rows), strict=True)]
    return zip(masks, u[..., 0].T.astype(float), strict=True)


@settings(max_examples=EXAMPLES)
@given(shapes, st.sampled_from([(2, 4), (1, 2), (3, 3), (0.5, 50)]), st.floats(0, 1), seeds)
def test_gridmix_follows_its_definition(sizes, cells, mesh_prob, seed):
    def compute_parity(n, u, v):
        interval = max(1, math.floor(n / (cells[0] + u * (cells[1] - cells[0]))))
        return (np.arange(n) + math.floor(v * 2 * interval)) // interval % 2

    for mask, u in draw_masks_and_noise(GridMixMethod(cells, mesh_prob), sizes, seed):
        vectors = [compute_parity(n, *u[2 * axis : 2 * axis + 2]) for axis, n in enumerate(sizes)]
        parities = np.array(np.meshgrid(*vectors, indexing="ij"))
        expected = (parities.sum(0) % 2 == 0) & (np.where(parities[0], u[-1], u[-2]) >= mesh_prob)
        np.testing.assert_array_equal(mask, expected)


@settings(max_examples=EXAMPLES)
@given(shapes, st.sampled_from([(2, 4), (1, 2), (0.5, 50)]), st.sampled_from([0.2, 1.0, 4.0]), seeds)
def test_uneven_stripes_follow_their_definition(sizes, cells, alpha, seed):
    def is_in_stripe(n, u, v, width):
        period = 2 * max(1, math.floor(n / (cells[0] + u * (cells[1] - cells[0]))))
        return (np.arange(n) + 0.5 + v * period) % period < width * period

    for mask, u in draw_masks_and_noise(GridMixMethod(cells, None, alpha), sizes, seed):
        width = (0.5 - abs(compute_beta(alpha, u[-2], u[-1]) - 0.5)) ** (1 / len(sizes))
        vectors = [is_in_stripe(n, *u[2 * axis : 2 * axis + 2], width) for axis, n in enumerate(sizes)]
        np.testing.assert_array_equal(mask, np.all(np.meshgrid(*vectors, indexing="ij"), 0))


@settings(max_examples=EXAMPLES)
@given(shapes, st.sampled_from([0.2, 1.0, 4.0]), seeds)
def test_cutmix_follows_its_definition(sizes, alpha, seed):
    for mask, u in draw_masks_and_noise(CutMixMethod(alpha), sizes, seed):
        side = (1 - compute_beta(alpha, u[0], u[1])) ** (1 / len(sizes))
        box = [
            slice(*(max(0, round(n * (centre + sign * side / 2))) for sign in (-1, 1)))
            for n, centre in zip(sizes, u[2:], strict=True)
        ]
        expected = np.zeros(sizes, bool)
        expected[tuple(box)] = True
        np.testing.assert_array_equal(mask, expected)


@settings(max_examples=EXAMPLES)
@given(shapes, st.sampled_from(["0.1", "0.4", "0.6", "1"]), st.sampled_from([0, 45, 360]), seeds)
def test_gridmask_follows_its_definition(sizes, keep, rotation, seed):
    rotation *= len(sizes) > 1
    for mask, u in draw_masks_and_noise(GridMaskMethod((0.2, 1.0), float(keep), rotation, 0), sizes, seed):
        period = max(1, round(min(sizes) * (0.2 + 0.8 * u[0])))
        positions, angle = np.indices(sizes, float), math.radians(rotation) * (2 * u[-1] - 1)
        if rotation:
            y, x = positions[-2:].copy()
            positions[-2:] = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
        stripe_width = math.ceil(Fraction(keep) * period)
        expected = np.all(
            [
                (p.round() + int(v * period)) % period >= stripe_width
                for p, v in zip(positions, u[1:-1], strict=True)
            ],
            0,
        )
        is_unambiguous = abs(positions % 1 - 0.5).min(0) > 1e-4  # Not decided by rounding.
        np.testing.assert_array_equal(mask[is_unambiguous], expected[is_unambiguous])


def test_gridmask_stripe_is_not_widened_by_rounding():
    hidden = to_numpy(gm.gridmask(np.ones((4, 25, 25, 1), "float32"), period=1.0, keep_ratio=0.6)) == 0
    assert (hidden.sum((1, 2, 3)) == 10 * 10).all()


def test_gridmix_splits_49_42_9():
    images, _ = gm.gridmix(make_indexed_batch(10_000, 8, 8, 1)[0], np.zeros(10_000), num_classes=1, cells=2)
    fractions = get_replaced_mask(images).mean((1, 2))
    assert [np.mean(fractions == share) for share in (0.5, 0.25, 0)] == pytest.approx(
        [0.49, 0.42, 0.09], abs=0.015
    )


@pytest.mark.parametrize("alpha", [0.5, 3.0])
def test_uneven_stripes_give_the_partner_the_lower_half_of_a_beta(alpha):
    images, labels = make_indexed_batch(2000, 64, 96, 1)
    mixed, soft = gm.GridMix(2, stripe_alpha=alpha, prob=0.8, seed=1)(images, labels)
    fractions, points = get_replaced_mask(mixed).mean((1, 2)), np.linspace(0.05, 0.45, 9)
    np.testing.assert_allclose(to_numpy(soft).diagonal(), 1 - fractions, atol=1e-6)
    assert fractions.max() < 0.52
    expected = 0.2 + 0.8 * 2 * stats.beta(alpha, alpha).cdf(points)
    np.testing.assert_allclose((fractions[:, None] < points).mean(0), expected, atol=0.03)


@pytest.mark.parametrize("alpha", [0.2, 1.0, 5.0])
def test_mixup_draws_from_beta(alpha):
    labels = np.zeros((200, 200), "float32") + np.eye(200)
    mixed = [gm.mixup(np.zeros((200, 1, 1, 1)), labels, alpha=alpha, seed=(1, i))[1] for i in range(50)]
    lam = np.concatenate([to_numpy(rows).diagonal() for rows in mixed])
    assert lam.var() == pytest.approx(1 / (4 * (2 * alpha + 1)), abs=0.004)  # 0.179 at alpha 0.2
    points = np.linspace(0.02, 0.98, 20)
    np.testing.assert_allclose(
        (lam[:, None] < points).mean(0), stats.beta(alpha, alpha).cdf(points), atol=0.02
    )


def test_each_side_of_the_box_scales_with_its_own_axis():
    masks = get_replaced_mask(gm.cutmix(*make_indexed_batch(400, 16, 64, 1))[0])
    inner = masks[masks.any((1, 2)) & ~masks[:, [0, -1]].any((1, 2)) & ~masks[:, :, [0, -1]].any((1, 2))]
    assert len(inner) > 20
    np.testing.assert_allclose(inner.any(2).sum(1) * 4, inner.any(1).sum(1), atol=5)


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 50), (32, 32), (224, 97)])
def test_gridmask_defaults_never_erase_the_whole_image(size):
    assert to_numpy(gm.gridmask(np.ones((64, *size, 1), "float32"))).mean((1, 2, 3)).min() > 0.5


@pytest.mark.parametrize("rotation", [0, 90])
def test_gridmask_erases_its_fraction(rotation):
    images = gm.gridmask(np.ones((200, 100, 100, 1), "uint8"), keep_ratio=0.4, rotation=rotation, fill=7)
    assert np.mean(to_numpy(images) == 7) == pytest.approx(0.36, abs=0.02)


def test_noise_is_uniform_and_neighbouring_seeds_are_unrelated():
    xp = get_ops(None)
    keys = [((0, 0), "a"), ((0, 1), "a"), ((1, 0), "a"), ((1, 1), "a"), ((0, 0), "b")]
    draws = [
        to_numpy(
            random_numbers.generate_uniform(
                xp, xp.convert_to_tensor(seed), random_numbers.hash_text(use), 1, 50_000
            )
        )[0]
        for seed, use in keys
    ]
    assert min(stats.kstest(u, "uniform").pvalue for u in draws) > 0.001
    related = np.corrcoef([*draws, *(np.roll(u, 1) for u in draws)]) - np.eye(10)
    assert abs(related).max() < 0.02


def test_one_seed_gives_the_same_noise_on_every_backend():
    def hash_uint32(x):
        x = np.uint32(x ^ x >> 16) * np.uint32(0x85EBCA6B)
        x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
        return x ^ x >> 16

    first = hash_uint32(np.array([5], "uint32"))
    expected = hash_uint32(hash_uint32(np.arange(9, dtype="uint32") + first) + hash_uint32(first + 7))
    values = random_numbers.generate_random_int32(get_ops(None), keras.ops.convert_to_tensor([5, 7]), 0, 9)
    np.testing.assert_array_equal(to_numpy(values).view("uint32"), expected)
