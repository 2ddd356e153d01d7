"""The compile layer: every compiler call is cached by content and admitted by memory."""
