"""Working outside the checkout."""

import shutil
import subprocess

from tests.support.fleet import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def call(*command, status=0, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def copy_example(name, folder):
    left_by_a_user = shutil.ignore_patterns(".stepwell", ".env", "bank.log", "shop.db")
    return shutil.copytree(EXAMPLES / name, folder / name, ignore=left_by_a_user)
