"""The counts, against figures that can be worked out by hand, and how a report shows them."""

import numpy as np
import pytest
from numba import cuda, float32

from minidl import emulator
from tests.emulator.specimens import SPECIMENS


def run(name, **options):
    return SPECIMENS[name].run(**options)


@pytest.mark.parametrize(
    ("first", "stride", "dtype", "transactions", "fewest"),
    [
        (0, 1, "f4", 4, 4),
        (1, 1, "f4", 5, 4),
        (0, 2, "f4", 8, 4),
        (0, 8, "f4", 32, 4),
        (3, 0, "f4", 1, 1),
        (0, 1, "f8", 8, 8),
    ],
)
def test_transactions_of_one_warps_read(first, stride, dtype, transactions, fewest):
    def kernel(x):
        x[first + stride * cuda.grid(1)]

    total = emulator.run(kernel, 1, 32, np.zeros(256, dtype)).total
    assert (total.transactions, total.fewest_transactions) == (transactions, fewest)


@pytest.mark.parametrize(
    ("stride", "dtype", "conflicts"),
    [(1, "f4", 0), (2, "f4", 1), (3, "f4", 0), (32, "f4", 31), (33, "f4", 0), (1, "u1", 0), (1, "f8", 0), (2, "f8", 2)],
)
def test_bank_conflicts_of_one_warps_write(stride, dtype, conflicts):
    element = np.dtype(dtype).type

    def kernel():
        values = cuda.shared.array(1056, element)
        values[stride * cuda.grid(1)] = 1

    total = emulator.run(kernel, 1, 32).total
    assert (total.shared_requests, total.bank_conflicts) == (1, conflicts)


def test_each_line_has_its_own_idle_lanes_and_bytes_per_flop():
    def kernel(out, x):
        i = cuda.grid(1)
        out[i] = float32(2) * x[i] + x[i]
        if i % 4 == 0:
            out[i] = 0

    report, top = emulator.run(kernel, 2, 64, *np.zeros((2, 128), np.float32)), kernel.__code__.co_firstlineno
    everyone, a_quarter = report.lines[__file__, top + 2], report.lines[__file__, top + 4]
    assert (everyone.idle_share, everyone.flops, everyone.bytes_per_flop) == (0, 256, 6)
    assert (a_quarter.idle_share, a_quarter.transactions, a_quarter.fewest_transactions) == (0.75, 16, 4)
    np.testing.assert_array_equal(report.accesses, np.tile([4, 3, 3, 3], (2, 16)))


def test_a_tiled_matmul_reads_each_number_once_for_16_multiplications():
    total = run("tiled_matmul").total
    assert total.flops == 2 * 64**3
    assert total.global_bytes == 4 * (2 * 64**3 // 16 + 64**2)


def test_the_table_has_a_row_for_each_line_that_costs():
    heading, write, read, everything = (line.split(None, 5) for line in run("tiled_transpose").table().splitlines())
    assert heading[:3] == ["line", "transactions", "fewest"]
    assert write[1:] == ["512", "512", "0", "0%", "tile[ty, tx] = x[top + ty, left + tx]"]
    assert read[1:] == ["512", "512", "3,968", "0%", "out[left + ty, top + tx] = tile[tx, ty]"]
    assert everything == ["all", "1,024", "1,024", "3,968", "0%"]


def test_the_picture_shows_which_thread_touched_which_element():
    report = run("naive_transpose")
    threads = np.arange(1024).reshape(32, 32)
    np.testing.assert_array_equal(report.picture("x").axes[0].images[0].get_array(), threads)
    np.testing.assert_array_equal(report.picture("out").axes[0].images[0].get_array(), threads.T)
    with pytest.raises(ValueError, match="touched: out, x"):
        report.picture("y")


@pytest.mark.parametrize("name", ["gather", "shared_vectors", "shared_overrun", "early_return"])
def test_a_notebook_is_given_the_table_and_the_picture(name):
    page = run(name)._repr_html_()
    assert "<table>" in page
    assert 'src="data:image/png;base64,iVBOR' in page


def test_a_kernels_text_is_escaped_in_html():
    def kernel(x):
        x[cuda.grid(1)] = 1  # <script>alert(1)</script>

    kernel.__name__ = "<b>kernel"
    page = emulator.run(kernel, 1, 2, np.zeros(1))._repr_html_()
    assert page.count("&lt;script&gt;") == 2  # in the fault, and in the table
    assert "<script>" not in page
    assert "<b>" not in page


def test_costs_can_be_left_out():
    report = run("guarded_copy", costs=False)
    assert (report.lines, report.accesses) == ({}, None)
    assert "<table>" not in report._repr_html_()
