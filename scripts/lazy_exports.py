"""A Griffe extension for the API reference. `zensical.toml` loads it."""

from typing import Any

import griffe


class LazyExports(griffe.Extension):
    """Derive `__all__` from a package's `__init__.pyi`, as `lazy_loader.attach_stub` does at run time."""

    def on_module(self, *, mod: griffe.Module, **kwargs: Any) -> None:
        """Export every name that the stub imports, unless the package has a literal `__all__`."""
        if mod.is_init_module and not mod.exports and mod.relative_filepath.with_suffix(".pyi").exists():
            mod.exports = [name for name, path in mod.imports.items() if path.startswith(f"{mod.path}.")]
