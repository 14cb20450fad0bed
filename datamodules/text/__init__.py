"""From a user's bytes to lines, tables and token ids."""
