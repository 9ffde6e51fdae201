"""Tables written by Spark and by Iceberg's Java library, and what those implementations read from them."""
