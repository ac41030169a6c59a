"""Why a call failed, and what may cure it."""
