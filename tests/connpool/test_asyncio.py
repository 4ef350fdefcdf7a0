"""Tasks as borrowers, and their cancellation."""

import asyncio
import gc
import random

import pytest

from lockyard_server.connpool import PoolState, PoolTimeout
from tests.connpool.fakes import borrow, borrow_async
from tests.harness.waiting import wait_until, wait_until_async


async def queue_up(pool, coroutine):
    waiting = pool.state().waiting
    task = asyncio.ensure_future(coroutine)
    await wait_until_async(lambda: pool.state().waiting > waiting)
    return task


@pytest.mark.parametrize("step", ["connecting", "validating", "closing"])
async def test_the_loop_runs_while_the_manager_blocks(make_pool, manager, step):
    pool = make_pool(max_size=1, min_idle=0, validate_after=0)
    gate = getattr(manager, step)
    gate.shut()

    async def use_up_a_connection():
        await borrow_async(pool)
        async with pool.connection_async() as conn:
            conn.broken = True
        return await borrow_async(pool)

    task = asyncio.create_task(use_up_a_connection())
    await wait_until_async(lambda: gate.arrivals)
    assert not task.done()
    gate.open()
    assert await task is manager.made[1]


async def test_threads_and_tasks_share_one_queue(make_pool):
    pool = make_pool(max_size=1)
    served = []

    def thread(place):
        with pool.connection():
            served.append(place)

    async def task(place):
        async with pool.connection_async():
            served.append(place)

    async with pool.connection_async():
        turns = [task(0), asyncio.to_thread(thread, 1), task(2), asyncio.to_thread(thread, 3)]
        waiters = [await queue_up(pool, turn) for turn in turns]
    await asyncio.gather(*waiters)
    assert served == [0, 1, 2, 3]


async def test_a_task_times_out_and_leaves_the_queue(make_pool):
    pool = make_pool(max_size=1)
    async with pool.connection_async():
        with pytest.raises(PoolTimeout):
            await borrow_async(pool, timeout=0.01)
        assert pool.state().waiting == 0


async def test_a_task_can_fail_fast(make_pool, manager):
    manager.connect_error = ConnectionRefusedError()
    with pytest.raises(PoolTimeout, match="cannot connect"):
        await borrow_async(make_pool(), timeout=600, fail_fast=True)


@pytest.mark.parametrize("already_served", [False, True])
async def test_a_cancelled_waiter_passes_its_turn_on(make_pool, already_served):
    pool = make_pool(max_size=1)
    with pool.connection() as conn:
        first = await queue_up(pool, borrow_async(pool))
        second = await queue_up(pool, borrow_async(pool))
        first.cancel()
        if not already_served:
            await asyncio.wait([first])
    assert await second is conn
    assert first.cancelled()
    assert pool.state() == PoolState(size=1, idle=1, in_use=0, waiting=0)


async def test_a_connection_opened_for_a_cancelled_task_is_kept(make_pool, manager):
    manager.connecting.shut()
    pool = make_pool(max_size=1, min_idle=0)
    task = await queue_up(pool, borrow_async(pool))
    task.cancel()
    await asyncio.wait([task])
    manager.connecting.open()
    assert await borrow_async(pool) is manager.made[0]


async def test_a_task_cancelled_while_using_a_connection_frees_the_slot_only(make_pool, manager):
    pool = make_pool(max_size=1)
    querying = asyncio.Event()

    async def query():
        async with pool.connection_async():
            querying.set()
            await asyncio.Future()

    task = asyncio.create_task(query())
    await querying.wait()
    task.cancel()
    assert await borrow_async(pool) is manager.made[1]
    assert manager.made[0].closed


async def test_cancellation_at_any_step_loses_no_connection_or_slot(make_pool, manager):
    pool = make_pool(max_size=2, validate_after=0)
    rng = random.Random(1)

    async def work():
        while True:
            async with pool.connection_async():
                await asyncio.sleep(0)

    for _ in range(100):
        tasks = [asyncio.create_task(work()) for _ in range(5)]
        for task in rng.sample(tasks, len(tasks)):
            for _ in range(rng.randrange(8)):
                await asyncio.sleep(rng.choice([0, 0, 0, 0.0001]))
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        assert (pool.state().in_use, pool.state().waiting) == (0, 0)
    async with pool.connection_async() as one, pool.connection_async() as other:
        assert set(manager.open_connections()) == {one, other}
    assert manager.most_open == 2


@pytest.mark.parametrize("already_served", [False, True])
def test_a_waiter_whose_loop_is_closed_does_not_keep_a_connection(make_pool, already_served):
    pool = make_pool(max_size=1)
    loop = asyncio.new_event_loop()
    with pool.connection() as conn:
        loop.run_until_complete(queue_up(pool, borrow_async(pool)))
        if not already_served:
            loop.close()
    loop.close()
    gc.collect()
    wait_until(lambda: pool.state().idle)
    assert borrow(pool) is conn
