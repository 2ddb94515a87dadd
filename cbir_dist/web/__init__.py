"""The browser interface and its JSON API. See docs/browser.md."""
