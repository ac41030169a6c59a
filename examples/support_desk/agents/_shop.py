"""Stands in for the shop's own systems."""

ORDERS = {"1042": "Order 1042 is a desk lamp for $80, delivered 3 days ago."}
POLICY = "Damaged goods are refunded in full within 30 days."

# By idempotency key, as a payment service keeps them: a repeated call pays nothing more.
REFUNDS: dict[str, str] = {}
