"""Reading upstream issues, and writing to them. docs/github.md has the rules. No call is made within a transaction."""
