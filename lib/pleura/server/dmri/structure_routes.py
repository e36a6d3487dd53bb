"""Our own routes for a folder's structures: listing them, and adding one of the lab's own."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from pleura.server.dmri.messages import describe_structures
from pleura.server.http.callers import Caller
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure

_Text = Annotated[str, Field(max_length=200)]


class NewStructure(BaseModel):
    name: _Text
    sheet: bool | None = None
    colour: _Text | None = None
    terminology: _Text | None = None


class StructureRoutes:
    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        self.router = router = APIRouter(prefix="/pleura")
        router.get("/structures")(self.structures)
        router.post("/structures")(self.add)

    def structures(self) -> dict[str, Any]:
        return {"structures": describe_structures(self._studies.structures)}

    def add(self, caller: Caller, new: NewStructure) -> dict[str, Any]:
        """A new structure gives everyone work in every phase, so with logins it takes a reviewer."""
        caller.require_reviewer()
        added = add_structure(
            self._studies, new.name, is_sheet=new.sheet, colour=new.colour, terminology=new.terminology
        )
        return self.structures() | {"added": added.key}
