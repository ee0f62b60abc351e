"""Bringing a session's edited modules up to date in place."""
