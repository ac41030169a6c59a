"""The HTTP API, the operator console and the metrics, all served by one process."""

from stepwell_shared.errors import invalid_config


def serve(host: str, port: int, flower_url: str | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C.

    Args:
        flower_url: Where the console links to Flower. With None it has no such link.
    """
    try:
        from stepwell.server.process import run_server
    except ModuleNotFoundError as error:
        raise invalid_config(
            "stepwell serve", f"it needs {error.name}. Install Stepwell with the extra `server`."
        ) from None
    run_server(host, port, flower_url)
