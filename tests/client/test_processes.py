"""Signals, exit and fork, each in an interpreter of its own."""

import os
import signal

import pytest

from tests.client.conditions import holders, is_free, wait_for_queue
from tests.harness.waiting import STEADY_TTL_S, wait_until


def _finish(process):
    output, _ = process.communicate("\n")
    assert process.returncode == 0
    return output.split()


def test_importing_loads_neither_grpc_nor_the_server(script):
    code = """
        print(*sorted({"grpc", "google.protobuf", "lockyard_server"} & set(sys.modules)), "then")
        lockyard.Client().get(NAME)
        print(*sorted({"grpc", "sqlalchemy", "lockyard_server"} & set(sys.modules)))
    """
    assert _finish(script(code)) == ["then", "grpc"]


def test_connecting_leaves_the_environment_as_it_was(script):
    code = """
        before = dict(os.environ)
        lockyard.Client().get(NAME)
        print(before == dict(os.environ))
    """
    assert _finish(script(code)) == ["True"]


@pytest.mark.parametrize(
    "wait", ["lockyard.Client().lock(NAME)", "asyncio.run(wait())"], ids=["blocking", "asyncio"]
)
def test_ctrl_c_withdraws_a_wait(script, other, name, wait):
    other.lock(name)
    process = script(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def wait():
            async with lockyard.aio.Client() as client:
                await client.lock(NAME)
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted", input())
    """)
    wait_for_queue(other, name, 1)
    process.send_signal(signal.SIGINT)
    wait_for_queue(other, name, 0)
    assert _finish(process) == ["interrupted"]


def test_an_interrupt_at_any_moment_of_an_acquire_leaves_nothing(script):
    code = """
        import signal
        client = lockyard.Client()
        client.get(NAME)
        def interrupt(number, frame):
            # Once the lease is on its way back, it is the caller's.
            while frame and frame.f_code.co_name != "run":
                frame = frame.f_back
            if frame and "job" in frame.f_locals:
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        interrupted = 0
        for delay in range(20, 4000, 40):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay / 1e6)
                lease = client.lock(NAME, timeout=20)
            except KeyboardInterrupt:
                interrupted += 1
            else:
                signal.setitimer(signal.ITIMER_REAL, 0)
                lease.release()
        client.lock(NAME, timeout=20)
        print(interrupted > 0)
    """
    assert _finish(script(code)) == ["True"]


def test_ctrl_c_lets_a_tender_finish_and_report_its_job(script, other, name):
    pool = other.pool(name)
    pool.configure()
    pool.add("a")
    pool.checkout().release("dirty")
    process = script("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Slow(lockyard.ResourceManager):
            def clean(self, resource):
                print("begun")
                input()
                return "cleaned"
        try:
            lockyard.Client().pool(NAME).tend(Slow(), workers=2)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert process.stdout.readline() == "begun\n"
    wait_until(lambda: pool.get().tender_count == 2)
    process.send_signal(signal.SIGINT)
    wait_until(lambda: pool.get().tender_count == 1)
    assert _finish(process) == ["interrupted"]
    assert pool.checkout(timeout=0).resource.payload == "cleaned"


def test_a_frozen_holder_knows_of_its_loss_as_soon_as_it_wakes(script, other, name):
    process = script("""
        import signal
        try:
            with lockyard.Client().lock(NAME, ttl=1) as lease:
                lost = lease.lost
                os.kill(os.getpid(), signal.SIGSTOP)
                print(lost.is_set())
        except lockyard.LeaseLost:
            print("raised")
    """)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    successor = other.lock(name)
    process.send_signal(signal.SIGCONT)
    assert _finish(process) == ["True", "raised"]
    assert other.check_token(name, successor.fencing_token)


def test_a_frozen_waiter_drops_out_and_queues_again_when_it_wakes(script, other, name):
    held = other.lock(name)
    process = script("print(lockyard.Client().lock(NAME, ttl=1).fencing_token)")
    wait_for_queue(other, name, 1)
    process.send_signal(signal.SIGSTOP)
    wait_for_queue(other, name, 0)
    held.release()
    with other.lock(name, timeout=0) as successor:
        process.send_signal(signal.SIGCONT)
        wait_for_queue(other, name, 1)
    assert int(_finish(process)[0]) > successor.fencing_token


def test_a_dead_holder_and_its_many_waiters_clear_in_one_ttl(script, other, name):
    process = script(f"""
        async def main():
            client = lockyard.aio.Client()
            await asyncio.gather(*[client.lock(NAME, ttl={STEADY_TTL_S}) for _ in range(51)])
        asyncio.run(main())
    """)
    wait_for_queue(other, name, 50)
    process.kill()
    wait_until(lambda: is_free(other, name))
    assert _finish(script("print(lockyard.Client().lock(NAME, timeout=0).mode)")) == ["write"]


def test_exit_releases_leases_except_those_that_a_daemon_thread_still_uses(script, other, name):
    _finish(
        script("""
            client = lockyard.Client()
            client.lock(NAME)
            working = threading.Event()
            def work():
                with client.lock(NAME + "/daemon", owner="daemon"):
                    working.set()
                    threading.Event().wait()
            threading.Thread(target=work, daemon=True).start()
            working.wait()
        """)
    )
    assert is_free(other, name)
    assert holders(other, f"{name}/daemon") == ["daemon"]


def test_a_forked_child_leaves_its_parents_lease_alone(script):
    code = """
        with lockyard.Client() as client, client.lock(NAME) as lease:
            if os.fork() == 0:
                print(lease.lost.wait())
                sys.exit()
            print(os.wait()[1], client.check_token(NAME, lease.fencing_token), lease.lost.is_set())
    """
    assert _finish(script(code)) == ["True", "0", "True", "False"]


def test_a_forked_child_neither_renews_nor_reenters_its_parents_lease(script, other, name):
    process = script("""
        client = lockyard.Client()
        with client.lock(NAME, ttl=1) as lease:
            if os.fork() == 0:
                with client.lock(NAME, reentrant=True, timeout=20) as own:
                    print(own.fencing_token > lease.fencing_token)
            os._exit(0)
    """)
    assert _finish(process) == ["True"]


def test_multiprocessing_children_use_new_and_inherited_clients_while_the_parent_is_busy(script):
    code = """
        import multiprocessing
        client = lockyard.Client()
        done = threading.Event()
        def churn():
            while not done.is_set():
                client.lock(NAME + "/churn").release()
        async def with_asyncio():
            async with lockyard.aio.Client() as own, own.lock(NAME) as lease:
                return lease.fencing_token
        def work(number):
            if number % 3 == 0:
                return asyncio.run(with_asyncio())
            with (client if number % 3 == 1 else lockyard.Client()).lock(NAME) as lease:
                return lease.fencing_token
        with client.lock(NAME + "/parent"):
            thread = threading.Thread(target=churn)
            thread.start()
            with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
                print(len(set(pool.map(work, range(9), chunksize=1))))
            done.set()
            thread.join()
    """
    assert _finish(script(code)) == ["9"]


def test_a_child_says_so_if_grpc_cannot_work_after_a_fork(script):
    code = """
        lockyard.Client().get(NAME)
        if os.fork() == 0:
            try:
                lockyard.Client().get(NAME)
            except lockyard.InvalidArgument as error:
                print("GRPC_ENABLE_FORK_SUPPORT" in str(error))
            os._exit(0)
        os.wait()
    """
    assert _finish(script(code, GRPC_ENABLE_FORK_SUPPORT="0")) == ["True"]
