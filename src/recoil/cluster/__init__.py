"""Sessions on a Ray cluster. Imported only when the `ray` setting is given."""
