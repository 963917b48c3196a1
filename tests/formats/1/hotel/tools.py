from datetime import date

from pydantic import BaseModel, Field


class Room(BaseModel):
    floor: int = Field(ge=1, description="Counted from the street.")


def price(room: Room, day: date) -> int:
    """The price of a room."""
    return 42
