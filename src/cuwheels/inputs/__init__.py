"""Sources and toolchains, fetched by hash into the cache."""
