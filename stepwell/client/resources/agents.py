"""The agents that workers have published."""

from stepwell.client.listings import Listing
from stepwell_broker.redis.indexes.pages import Page
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_shared.definitions.catalogue import AgentInfo


class Agents:
    """The catalogue of agents, which outlives the workers that published it."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def list(self) -> Listing[AgentInfo]:
        """The agents that workers have published, by name."""
        return Listing(self._page)

    def _page(self, cursor: str | None, limit: int) -> Page[AgentInfo]:
        agents = [agent for agent in self._catalogue.all() if agent.name > (cursor or "")]
        return Page(agents[:limit], agents[limit - 1].name if len(agents) > limit else None)
