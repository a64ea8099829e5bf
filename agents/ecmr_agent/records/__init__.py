"""Lines and key-value records, handled in large blocks of bytes."""
