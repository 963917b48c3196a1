"""Results for people: sentences, tables, charts, traces, and the files that hold them."""
