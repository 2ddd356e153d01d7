"""A user's own Python and torch: the one probe of them, and installing beside them."""
