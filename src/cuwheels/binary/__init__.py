"""Reading wheels, ELF files and fatbins, with no toolkit."""
