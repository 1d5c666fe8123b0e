"""A recipe for each primitive, with its values worked out beside it."""

from inflaters import recipes as r
from inflaters.layout import Layout
from inflaters.templates import Template


def i32(*values):
    return r.read(values, "int32")


GRID = r.reshape(r.iota(6, "int32"), (2, 3))
CASES = {
    "read": (r.read([1.5, -2]), [1.5, -2]),
    "iota": (r.iota(3), [0, 1, 2]),
    "view": (r.view(GRID, (2, 2), (1, 3), 1), [[1, 4], [2, 5]]),
    "view of a view": (r.view(r.permute(GRID, (1, 0)), (2,), (2,), 1), [3, 4]),
    "cast truncates": (r.cast(r.read([-1.9, 2.9]), "int8"), [-1, 2]),
    "cast wraps": (r.cast(i32(257, -1), "uint8"), [1, 255]),
    "cast to half": (r.cast(i32(2049, 2051), "float16"), [2048, 2052]),
    "bitcast": (r.bitcast(r.read([0, 0, 128, 63], "uint8"), "float32"), [1.0]),
    "add wraps": (r.add(i32(2**31 - 1), 1), [-(2**31)]),
    "add broadcasts": (
        r.add(i32(10, 20, 30), r.read([[1], [2]], "int32")),
        [[11, 21, 31], [12, 22, 32]],
    ),
    "scalars": (r.add(r.cast(r.read(2), "int32"), r.read(3, "int32")), 5),
    "multiply wraps": (r.multiply(r.read([200], "uint8"), 2), [144]),
    "divide": (r.divide(r.read(1.0), [4.0, 8.0]), [0.25, 0.125]),
    "and": (r.bitwise_and(i32(-1, 6), 3), [3, 2]),
    "shift keeps the sign": (r.shift_right(i32(-5), i32(1, 31)), [-3, -1]),
    "remainder": (r.remainder(i32(7, 9), 3), [1, 0]),
    "minimum": (r.minimum(i32(1, 9), 3), [1, 3]),
    "maximum": (r.maximum(r.read([1.0, 9.0]), 3), [3, 9]),
    "less": (r.less(GRID, 2), [[1, 1, 0], [0, 0, 0]]),
    "cumsum wraps": (r.cumsum(r.read([[200], [100]], "uint8"), 0), [[200], [44]]),
    "gather rows": (r.gather(GRID, i32(1, 1, 0)), [[3, 4, 5], [3, 4, 5], [0, 1, 2]]),
    "gather": (r.gather(i32(9, 8, 7, 6, 5, 4), GRID), [[9, 8, 7], [6, 5, 4]]),
    "repeat": (r.repeat(i32(7, 8, 9), r.read([2, 0, 1]), 3), [7, 7, 9]),
    "scatter": (r.scatter(r.broadcast(i32(5), (3,)), r.read([2, 0]), i32(1, 2)), [2, 5, 1]),
    "matmul": (r.matmul(GRID, r.permute(GRID, (1, 0))), [[5, 14], [14, 50]]),
    "concat": (r.concat(GRID, r.read([[9], [8]], "int32"), 1), [[0, 1, 2, 9], [3, 4, 5, 8]]),
    # Frozen: stored checksums and expected outputs depend on these values.
    "bits": (r.random_bits((2,), 0), [1905717395, 2124916203]),
    "normal": (r.random_normal((2,), 0), [1.2131046056747437, 2.308396577835083]),
}


def code(symbols, words, states):
    """Context 0 has two equally likely symbols, and the second leads to context 1, with a third."""
    entries = [1024 * 8, 1024 * 8 + 1, *[2048 * 8] * 7]
    parts = entries, [*symbols, *[0] * 6], [0, *words]
    return *(r.read(part, "int16") for part in parts), i32(*states)


# Only a .pte has these. In `code`, bit 10 of a state picks the symbol, and is then taken out.
LOOP_CASES = {
    # The first lane falls below 2**15 at once, and the word 1024 gives it its next bit.
    "decode": (
        r.decode(*code([5, -6, 7], [1024], [2**15, 2**20 + 1024]), shape=(5,)),
        [5, -6, 7, -6, 7],
    ),
    "decode_runs": (
        r.decode_runs(*code([5, 2**14 + 4, -1], [], [2**20 + 2048]), shape=(7,), steps=4, summed=3),
        [5, 5, 5, 0, 0, -1, 5],
    ),
    # The second row is predicted as 10, 15 and 123, and its last sum wraps.
    "unpredict": (
        r.unpredict(r.reshape(r.read([10, 10, 107, -5, 1, 5], "int8"), (1, 2, 3, 1))),
        [[[[10], [20], [127]], [[5], [16], [-128]]]],
    ),
}


def as_template(recipe):
    return Template(recipe.kind, Layout.of(recipe.shape), "a test", lambda seed: recipe)
