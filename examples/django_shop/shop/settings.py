import os
from pathlib import Path

FOLDER = Path(__file__).parents[1]

SECRET_KEY = "for this example only"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
INSTALLED_APPS = ["orders"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# PostgreSQL if PGDATABASE names a database. Its driver reads PGHOST, PGUSER and the rest.
if name := os.environ.get("PGDATABASE"):
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": name}}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "shop.db"}}
DATABASES["default"] |= {"ATOMIC_REQUESTS": True, "CONN_MAX_AGE": 600}

CELERY_BROKER_URL = "redis://localhost:6379/1"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
