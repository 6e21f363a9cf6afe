"""What ties the scans that were sent for one trigger to the one record of it."""

import uuid
from dataclasses import dataclass, field


@dataclass(eq=False)
class Ticket:
    """The client fills it in, for one scan at a time."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    attempts: int = 0
    servers: list[str] = field(default_factory=list)
    """Where they went, in order."""
    has_ended: bool = False
    """Its outcome has been reported, so a server that got a scan now would wait in vain."""
