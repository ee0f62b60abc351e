"""The audit log: one JSON line for every call, refusal and shutdown."""

from recoil.audit.log import AuditLog, new_correlation_id

__all__ = ["AuditLog", "new_correlation_id"]
