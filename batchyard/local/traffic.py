"""Count requests to Batch and Storage, and apply injected faults to them."""

import asyncio
import random
import time
from collections import Counter

from starlette.types import Message, Receive, Send

from .arm.roles import missing_role
from .wire import ApiError

DATA_PLANE = ("batch", "file", "blob")

_SERVER_ERRORS = (
    ("InternalError", "The server encountered an internal error. Please retry the request."),
    ("OperationTimedOut", "The operation could not be completed within the permitted time."),
)


class Traffic:
    def __init__(self) -> None:
        self.latency = 0.0
        self.subscription_faults: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._chances: dict[str, tuple[float, random.Random]] = {}
        self._role_delay = 0.0
        self._first_denial: float | None = None

    def counts(self, reset: bool) -> dict[str, int]:
        counts = {**dict.fromkeys((*DATA_PLANE, "bytes_in", "bytes_out"), 0), **self._counts}
        if reset:
            self._counts.clear()
        return counts

    def meter(self, service: str, method: str, receive: Receive, send: Send) -> tuple[Receive, Send]:
        """Count a request, and return ASGI `receive` and `send` wrappers that count its bytes and delay its reply."""
        self._counts.update((service, f"{service} {method}"))

        async def metered_receive() -> Message:
            message = await receive()
            self._counts["bytes_in"] += len(message.get("body", b""))
            return message

        async def metered_send(message: Message) -> None:
            if self.latency and message["type"] == "http.response.start":
                await asyncio.sleep(self.latency)
            if method != "HEAD":
                self._counts["bytes_out"] += len(message.get("body", b""))
            await send(message)

        return metered_receive, metered_send

    def set_chance(self, kind: str, rate: float, seed: int) -> None:
        # Each kind of fault has its own seed. With one seed, combined faults would all pick the same requests.
        self._chances[kind] = rate, random.Random(f"{kind} {seed}")

    def delay_roles(self, seconds: float) -> None:
        self._role_delay, self._first_denial = seconds, None

    def clear(self) -> None:
        self._chances.clear()
        self.subscription_faults.clear()
        self.latency = self._role_delay = 0.0

    def role_refusal(self, service: str) -> ApiError | None:
        if not self._role_delay:
            return None
        if self._first_denial is None:
            self._first_denial = time.monotonic()
        elif time.monotonic() - self._first_denial >= self._role_delay:
            return None
        return missing_role(service)

    def throttling(self, service: str) -> ApiError | None:
        dice = self._hit("throttle")
        if dice is None:
            return None
        form = dice.choice(("busy", "bare", "retry-after")) if service == "batch" else "busy"
        if form == "busy":
            return ApiError(503, "ServerBusy", "The server is currently unable to receive requests.")
        error = ApiError(429, "TooManyRequests", "The account has sent too many requests.")
        if form == "retry-after":
            error.headers["Retry-After"] = "1"
        return error

    def server_error(self) -> ApiError | None:
        dice = self._hit("server-errors")
        return ApiError(500, *dice.choice(_SERVER_ERRORS)) if dice else None

    def drops_reply(self) -> bool:
        return self._hit("dropped-replies") is not None

    def _hit(self, kind: str) -> random.Random | None:
        """The fault's generator, if the fault hits this time."""
        if kind not in self._chances:
            return None
        rate, dice = self._chances[kind]
        return dice if dice.random() < rate else None
