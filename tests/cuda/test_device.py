"""The card's memory, launches and graphs."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest
from numba import cuda

from minidl import dispatch, formulas, kernels
from minidl.array import BFLOAT16, FLOAT32, INT64, Array
from minidl.cuda.ptx import store
from minidl.graph import Graph
from tests.programs import run_python


def add(x, number):
    out = Array.empty(x.shape, x.dtype, x.device)
    dispatch.run(kernels.elementwise, out, formulas.add, x, np.float32(number))
    return out


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16, INT64, bool])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (5_000_011,)])
def test_values_survive_the_journey(shape, dtype, card):
    values = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype)
    np.testing.assert_array_equal(Array.from_numpy(values, card).numpy(), values, strict=True)


def test_an_upload_takes_the_values_as_they_were(card):
    """The card is kept busy, so the uploads are still waiting as the host overwrites its array and laps the staging."""
    square = Array.from_numpy(np.zeros((1, 4096, 4096), FLOAT32), card)
    for _ in range(10):
        dispatch.run(kernels.matmul, Array.empty(square.shape, FLOAT32, card), square, square, False, False)
    values, arrays = np.empty(300_001, FLOAT32), []
    for i in range(40):
        values[:] = i
        arrays.append(Array.from_numpy(values, card))
    assert [set(array.numpy().tolist()) for array in arrays] == [{i} for i in range(40)]


def test_the_pool_reuses_a_block_and_frees_it_when_dropped(card):
    block = weakref.ref(Array.empty((12345,), FLOAT32, card).storage.block)
    assert Array.empty((12345,), FLOAT32, card).storage.block is block()
    for spare in card.pool.values():
        spare.clear()
    assert block() is None


def test_a_block_outlives_an_array_that_dies_in_a_cycle(card):
    cycle = [Array.empty((54321,), FLOAT32, card)]
    cycle.append(cycle)
    block = weakref.ref(cycle[0].storage.block)
    del cycle
    gc.collect()
    assert Array.empty((54321,), FLOAT32, card).storage.block is block()


def test_dropped_blocks_give_their_memory_back(card):
    addresses = {card.allocate(2**28).address for _ in range(1000)}  # 250 GB, if none were freed
    assert len(addresses) < 1000


def test_running_out_of_memory_says_how_much_and_does_no_harm(card):
    with pytest.raises(MemoryError, match=r"4,194,304 MiB more are needed, and [\d,]+ of its [\d,]+ MiB are free"):
        Array.empty((2**40,), FLOAT32, card)
    assert add(Array.from_numpy(np.ones(3, FLOAT32), card), 1).numpy().tolist() == [2, 2, 2]


@cuda.jit
def echo(out, table, pair, flag, nothing, real, small):
    out[0], out[1], out[2], out[3], out[4] = table[1:, 2][0], pair[0], pair[1][0, 1], flag, real * 4
    out[5], out[6] = small, 1 if nothing is None else 0


def test_every_kind_of_argument_arrives(card):
    out, table = Array.empty((7,), INT64, card), Array.from_numpy(np.arange(6).reshape(2, 3), card)
    card.launch(echo, (1, 1), (1, 1, 1), out, table, (-(2**40), table), True, None, -0.75, np.int32(-3))
    assert out.numpy().tolist() == [5, -(2**40), 1, 1, -3, -3, 1]


@cuda.jit
def mark(out):
    out[0] = 1


def test_a_bad_launch_is_an_error_and_does_no_harm(card):
    out = Array.from_numpy(np.zeros(1, INT64), card)
    with pytest.raises(TypeError, match="host's memory"):
        card.launch(mark, 1, 1, np.zeros(1))
    with pytest.raises(ValueError, match="on 'cpu'"):
        card.launch(mark, 1, 1, Array.empty((1,), INT64, dispatch.get_device("cpu")))
    with pytest.raises(RuntimeError, match=r"launching mark with grid \(1, 1, 1\), block \(2048, 1, 1\)"):
        card.launch(mark, 1, 2048, out)
    card.launch(mark, 1, 1, out)
    assert out.numpy().tolist() == [1]


def test_older_cards_round_to_the_same_bfloat16(card, monkeypatch):
    """This runs the PTX that is written for a T4, which has no instruction that rounds."""
    from minidl.cuda import compiler

    @cuda.jit
    def round_all(out, x):
        store(out, cuda.grid(1), x[cuda.grid(1)])

    write_ptx = compiler.write_ptx
    monkeypatch.setattr(compiler, "write_ptx", lambda *args: write_ptx(*args[:-1], (7, 5)))
    monkeypatch.setattr(card, "starts_early", False)
    lower_halves = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    x = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | lower_halves).view(FLOAT32).ravel()
    out = Array.empty(x.shape, BFLOAT16, card)
    card.launch(round_all, x.size // 256, 256, out, Array.from_numpy(x, card))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out.numpy().astype(FLOAT32), x.astype(BFLOAT16).astype(FLOAT32))


def test_a_graph_replays_on_new_inputs_and_may_allocate(card):
    x = Array.from_numpy(np.zeros(77_777, FLOAT32), card)
    graph = Graph(lambda: add(add(add(x, 1), 2), 3), card)
    for value in 10, 20:
        x.write(np.full(x.shape, value))
        add(x, 100)  # takes memory from the pool, which must not be the graph's
        assert set(graph().numpy().tolist()) == {value + 6}


def test_a_graph_keeps_blocks_that_the_pool_drops_during_its_capture(card):
    x = Array.from_numpy(np.zeros(55_555, FLOAT32), card)
    blocks = []

    def step():
        between = add(x, 1)
        blocks.extend([weakref.ref(between.storage.block), weakref.ref(card.allocate(1000))])
        result = add(between, 1)
        del between
        for spare in card.pool.values():
            spare.clear()
        return result

    graph = Graph(step, card)
    assert [block() is not None for block in blocks] == [True, False]
    assert set(graph().numpy().tolist()) == {2}
    del graph
    gc.collect()
    assert blocks[0]() is None


def test_an_exception_in_a_capture_leaves_the_stream_usable(card):
    x = Array.from_numpy(np.zeros(3, FLOAT32), card)
    with pytest.raises(ZeroDivisionError):
        Graph(lambda: (add(x, 1), 1 / 0), card)
    assert add(x, 5).numpy().tolist() == [5, 5, 5]
    assert Graph(lambda: add(x, 7), card)().numpy().tolist() == [7, 7, 7]


def test_another_thread_can_use_the_card(card):
    results = []
    thread = threading.Thread(
        target=lambda: results.append(add(Array.from_numpy(np.ones(1, FLOAT32), card), 1).numpy())
    )
    thread.start()
    thread.join()
    assert results == [2]


def test_another_thread_may_drop_a_block_just_as_a_capture_begins(card, monkeypatch):
    from minidl.cuda.device import driver

    x, blocks = Array.from_numpy(np.zeros(3, FLOAT32), card), [card.allocate(1000)]
    begin = driver.cuStreamBeginCapture

    def begin_and_drop(*args):
        answer = begin(*args)
        thread = threading.Thread(target=blocks.clear)
        thread.start()
        thread.join()
        return answer

    monkeypatch.setattr(driver, "cuStreamBeginCapture", begin_and_drop)
    assert Graph(lambda: add(x, 7), card)().numpy().tolist() == [7, 7, 7]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_told_why_it_cannot_use_the_card(card):
    program = """
import multiprocessing, minidl
def work(n): return minidl.ones(n, device="cuda").sum().item()
work(1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply(work, [2])
    except RuntimeError as error:
        print(error)
print(work(3))"""
    message, parent = run_python(program).splitlines()
    assert "A forked process" in message and "spawn" in message and parent == "3.0"


def test_an_array_may_have_more_elements_than_32_bits_can_count(card):
    try:
        x = Array.empty((2**32 + 8,), np.dtype(bool), card)
    except MemoryError:
        pytest.skip("the card is too small")
    dispatch.run(kernels.elementwise, x, formulas.identity, np.False_)
    dispatch.run(kernels.copy_strided, x, Array.from_numpy(np.ones(1, bool), card), (1,), 2**32 + 5, (1,), 0, (1,))
    rows, ids = Array.empty((2, 8), x.dtype, card), Array.from_numpy(np.array([0, 2**29]), card)
    dispatch.run(kernels.take_rows, rows, x.reshape(2**29 + 1, 8), ids)
    assert np.flatnonzero(rows.numpy()).tolist() == [13]
