"""A forest in other libraries' forms. docs/exports.md says what each reads and gives."""
