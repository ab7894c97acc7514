"""Turns Markdown and MJML into a mail's HTML and plain text, in a brand's layout."""
