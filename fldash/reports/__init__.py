"""Results as files: HTML, LaTeX, tables for other programs, and code snippets."""
