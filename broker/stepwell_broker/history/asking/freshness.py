"""Having the runs that have only just ended count in a search or a report."""

from contextlib import suppress

from stepwell_broker.history.copying.trees import Tree, write_trees
from stepwell_broker.history.sql.database import Database
from stepwell_broker.history.state import require_database
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

# More would slow the question down, and a worker is about to copy them. Without one, nobody is.
_MOST_TREES, _MOST_WITH_NO_WORKER = 20, 2000


def fresh_database(store: Store, needed_for: str) -> Database:
    """Write a short backlog first. It stays owed: a worker's settings say when it leaves."""
    database, keys = require_database(store, needed_for), store.keys
    owed, workers = store.pipeline(
        [("ZCARD", keys.uncopied), ("ZCOUNT", keys.workers, store.now(), "+inf")]
    )
    if 0 < owed <= (most := _MOST_TREES if workers else _MOST_WITH_NO_WORKER):
        roots = [one.decode() for one in store.call("ZRANGE", keys.uncopied, 0, most - 1)]
        sizes = store.pipeline([("LLEN", keys.tree(one)) for one in roots])
        trees = [Tree(root, 0, size, 0) for root, size in zip(roots, sizes, strict=True)]
        # This process may have the right only to read.
        with suppress(StepwellError):
            write_trees(store, [one for one in trees if one.descendants <= most], database.id)
    return database
