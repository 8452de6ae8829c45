"""From users' data to the binned table: adapters, the survey and the schema."""
