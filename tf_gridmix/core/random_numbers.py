"""Random numbers as a hash of a seed and an index.

One seed gives the same numbers on every backend and in every execution mode, and XLA fuses the hash
into the kernel that uses it. Keras's generators do neither, and on torch they add the two halves of a
seed, so that consecutive seeds give the same sequence with an offset of one step.
"""

import zlib

from .ops import Ops, Size, Tensor

PRECISION = 24  # Random bits per number: the significand of a float32.


def to_int32(value: int) -> int:
    """Return the int32 with the low 32 bits of `value`."""
    return (value + 2**31) % 2**32 - 2**31


def hash_text(text: str) -> int:
    return to_int32(zlib.crc32(text.encode()))


def get_high_bits(xp: Ops, x: Tensor, bit_count: int) -> Tensor:
    """Return the top `bit_count` bits of an int32 as a non-negative number. Torch cannot shift a uint32."""
    return xp.shift_right(x, 32 - bit_count) & (2**bit_count - 1)


def mix_bits(xp: Ops, x: Tensor) -> Tensor:
    """Make the high bits depend on all of `x`. The multipliers are MurmurHash3's."""
    x = x * to_int32(0x85EBCA6B)
    return (x ^ get_high_bits(xp, x, 19)) * to_int32(0xC2B2AE35)


def _hash_int32(xp: Ops, x: Tensor) -> Tensor:
    x = mix_bits(xp, x ^ get_high_bits(xp, x, 16))
    return x ^ get_high_bits(xp, x, 16)


def generate_random_int32(xp: Ops, seed: Tensor, stream: int, count: Size) -> Tensor:
    """Return `count` random values from a shape-`[2]` seed. Each `stream` is an independent sequence."""
    first_key = _hash_int32(xp, seed[:1] + stream)
    second_key = _hash_int32(xp, seed[1:] + first_key)
    return _hash_int32(xp, _hash_int32(xp, xp.arange(count) + first_key) + second_key)


def generate_uniform(xp: Ops, seed: Tensor, stream: int, row_count: int, column_count: Size) -> Tensor:
    """Return a `(row_count, column_count)` float32 array of draws from `[0, 1)`."""
    draws = get_high_bits(xp, generate_random_int32(xp, seed, stream, row_count * column_count), PRECISION)
    return xp.reshape(xp.cast(draws, "float32") * 2.0**-PRECISION, (row_count, column_count))
