"""Drives lockyard.aio from blocking test code, so that one test serves both clients.

Each thread of a test is played by one long-lived task, as the client tells callers apart by task.
"""

import asyncio
import inspect
import threading
from concurrent.futures import Future

from lockyard import aio

_PROXIED = (aio.Client, aio.Election, aio.Lease, aio.Pool, aio.Watch, asyncio.Event)


class AsyncioDriver:
    def __init__(self):
        self.errors = []
        self._inboxes = threading.local()
        started = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._main(started)))
        self._thread.start()
        started.result()

    async def _main(self, started):
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._stop = asyncio.Event()
        started.set_result(None)
        await self._stop.wait()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        assert self.errors == []

    def client(self, *args, **kwargs):
        return _Proxy(self, aio.Client(*args, **kwargs))

    def call(self, function, *args, **kwargs):
        if not hasattr(self._inboxes, "inbox"):
            self._inboxes.inbox = asyncio.Queue()
            asyncio.run_coroutine_threadsafe(self._serve(self._inboxes.inbox), self._loop)
        outcome = Future()
        order = (outcome, lambda: function(*args, **kwargs))
        self._loop.call_soon_threadsafe(self._inboxes.inbox.put_nowait, order)
        return self.wrap(outcome.result())

    def wrap(self, value):
        proxied = isinstance(value, _PROXIED) or inspect.isasyncgen(value)
        return _Proxy(self, value) if proxied else value

    async def _serve(self, inbox):
        # Without this reference the collector would take a task that waits on its own queue.
        self._loop.call_later(1e6, id, asyncio.current_task())
        while True:
            outcome, thunk = await inbox.get()
            try:
                result = thunk()
                outcome.set_result(await result if inspect.isawaitable(result) else result)
            except BaseException as error:
                outcome.set_exception(error)
                if isinstance(error, asyncio.CancelledError):
                    raise


class _Proxy:
    def __init__(self, driver, target):
        self._driver = driver
        self._target = target

    def __repr__(self):
        return repr(self._target)

    def __getattr__(self, name):
        value = self._driver.call(getattr, self._target, name)
        if inspect.ismethod(value):
            return lambda *args, **kwargs: self._driver.call(value, *args, **kwargs)
        return value

    def __enter__(self):
        return self._driver.call(self._target.__aenter__)

    def __exit__(self, *exc_info):
        return self._driver.call(self._target.__aexit__, *exc_info)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._driver.call(anext, self._target)
        except StopAsyncIteration:
            raise StopIteration from None
