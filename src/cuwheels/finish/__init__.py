"""From the wheel that upstream builds to the one that users get."""
