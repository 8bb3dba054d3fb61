"""Reports: a page that needs nothing else, and beside it Markdown, figures and tables."""
