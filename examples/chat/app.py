"""Stands in for a shop's own site. It serves the page, and tells Stepwell who the visitor is."""

import argparse
import hashlib
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Annotated

import dotenv
import jwt
import uvicorn
from fastapi import Cookie, FastAPI, Response
from fastapi.staticfiles import StaticFiles

HERE = Path(__file__).parent


def make_app(secret: str, api: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post("/token")
    def token(response: Response, visitor: Annotated[str | None, Cookie()] = None) -> object:
        # A real shop takes the user from its own sign-in. Here each browser is a customer.
        visitor = visitor or secrets.token_hex(16)
        response.set_cookie("visitor", visitor, httponly=True, samesite="strict")
        user = f"customer-{hashlib.sha256(visitor.encode()).hexdigest()[:16]}"
        claims = {"sub": user, "aud": "stepwell", "exp": int(time.time()) + 600}
        return {"token": jwt.encode(claims, secret), "api": api}

    app.mount("/", StaticFiles(directory=HERE / "page", html=True))
    return app


def shared_secret() -> str:
    """Stepwell reads the same file."""
    dotenv.load_dotenv(file := HERE / ".env")
    if not (secret := os.environ.get("CHAT_JWT_SECRET")):
        file.touch(0o600)
        dotenv.set_key(file, "CHAT_JWT_SECRET", secret := secrets.token_hex(32))
    return secret


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--api", default="http://127.0.0.1:8000", help="Stepwell's address")
    options = parser.parse_args()
    config = uvicorn.Config(make_app(shared_secret(), options.api), log_level="warning")
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except OSError as error:
        parser.error(f"{error.strerror}. Choose another --port, and add it to cors_origins.")
    print(f"Shop: http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])
