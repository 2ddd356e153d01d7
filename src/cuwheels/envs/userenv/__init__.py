"""A user's own Python and torch: probing them, and installing wheels beside them."""
