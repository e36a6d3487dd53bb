"""Limits on the requests that hold an image or a label in memory at once.

A request that waits for its turn holds no thread, and its files are still compressed.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Depends, Request

# Twice as many as models run at once, so that uploads are read meanwhile.
MOST_IN_HAND = 4


def _turns(name: str) -> Any:
    async def turn(request: Request) -> AsyncIterator[None]:
        state = request.app.state
        if not hasattr(state, name):
            setattr(state, name, asyncio.Semaphore(MOST_IN_HAND))
        async with getattr(state, name):
            yield

    return Depends(turn)


MODEL_TURN = _turns("model_turns")
# Saving, uploading and downloading never wait for a model.
FILE_TURN = _turns("file_turns")
