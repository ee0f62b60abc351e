"""Variables outside their kernel: previews, saves, transplants and the library's values."""
