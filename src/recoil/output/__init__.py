"""The one pipeline from the bytes that code writes to the text that a caller reads."""
