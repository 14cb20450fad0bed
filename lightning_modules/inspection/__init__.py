"""A look inside one sentence's search: `trace` runs it and fills a `record`, which `page` draws."""
