"""Noticing that an engine is hung or broken."""

import asyncio
import logging
from collections.abc import Callable

from flawline.errors import EngineError, PartError
from flawline_engine.inspection.inspector import Inspector
from flawline_server.scheduler import Scheduler

_FAILURES, _WITHIN_S = 5, 10.0
"""An engine that fails this often is broken, even if it passes its self-test in between."""
_WATCH_S = 0.25
_log = logging.getLogger(__name__)


class Supervisor:
    """Used from the event loop."""

    def __init__(self, scheduler: Scheduler, hung_after_s: float, on_broken: Callable[[], None]) -> None:
        self._scheduler, self._hung_after_s, self._on_broken = scheduler, hung_after_s, on_broken
        self._failures: list[float] = []
        self._tests: list[asyncio.Task[None]] = []
        self.fault: str | None = None
        self._watching = asyncio.create_task(self._watch())

    def check(self) -> None:
        if self.fault:
            raise EngineError(self.fault)

    async def confirm(self) -> None:
        """Raises unless the engine is healthy. While it is suspected, no verdict may leave, so this waits."""
        while self._tests and not self.fault:
            await asyncio.wait(self._tests, timeout=_WATCH_S)
            self._tests = [test for test in self._tests if not test.done()]
        self.check()

    def watched[T](self, inspector: Inspector, work: Callable[[], T]) -> Callable[[], T]:
        """For a worker to run. Its failure counts even if its part is late, cut short or gone, and nobody waits."""
        loop = asyncio.get_running_loop()

        def run() -> T:
            try:
                return work()
            except Exception as error:
                if isinstance(error, EngineError) or not isinstance(error, PartError):
                    # This reaches the loop before the result of the worker's next work does.
                    loop.call_soon_threadsafe(self._suspect, inspector)
                    is_unforeseen = not isinstance(error, EngineError)
                    _log.warning("The engine of %s failed: %s", inspector.info.name, error, exc_info=is_unforeseen)
                raise

        return run

    def _suspect(self, inspector: Inspector) -> None:
        """One part's failure may be that part's own. The self-test tells."""
        now = asyncio.get_running_loop().time()
        self._failures = [*(then for then in self._failures if now - then < _WITHIN_S), now]
        if len(self._failures) >= _FAILURES:
            self._give_up(f"the engine failed on {_FAILURES} parts within {_WITHIN_S:g} s")
        elif not self.fault:
            test = self._scheduler.submit("", 0, inspector.self_test)
            self._tests.append(asyncio.create_task(self._await_test(test)))

    async def _await_test(self, test: asyncio.Future[None]) -> None:
        try:
            await test
        except Exception as error:
            self._give_up(f"the engine is broken: {error}")

    async def _watch(self) -> None:
        while self._scheduler.longest_job_s() <= self._hung_after_s:
            await asyncio.sleep(_WATCH_S)
        self._give_up(f"the engine has hung for {self._hung_after_s:g} s")

    def _give_up(self, fault: str) -> None:
        if not self.fault:
            self.fault = fault
            self._on_broken()
