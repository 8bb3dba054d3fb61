"""Results for people: the terminal's summary, and a page with Markdown, figures and tables."""
