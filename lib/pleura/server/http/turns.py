"""A limit on the requests for a model that are in hand at once."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Depends, Request

# Twice as many as models run at once, so that uploads are read meanwhile.
MOST_IN_HAND = 4


async def _turn(request: Request) -> AsyncIterator[None]:
    state = request.app.state
    if not hasattr(state, "turns"):
        state.turns = asyncio.Semaphore(MOST_IN_HAND)
    async with state.turns:
        yield


# A request that waits for its turn holds no thread, and its images are still compressed.
MODEL_TURN = Depends(_turn)
