"""Changing another library's global setting for as long as any thread needs it."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class ProcessWide:
    """Holds a process-wide setting from the first thread's entry to the last one's exit."""

    def __init__(self, setting: Callable[[], AbstractContextManager[None]]) -> None:
        self.setting = setting
        self.lock = threading.Lock()
        self.users = 0
        self.stack = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.stack.enter_context(self.setting())
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.stack.close()
