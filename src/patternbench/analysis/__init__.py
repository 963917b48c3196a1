"""From stored runs to tables and statistics."""
