"""Wiring: config, ServerApp, ClientApp, launching, run folders, sweeps, reports, the CLI."""

import sys

try:
    import fcntl
except ImportError:
    fcntl = None  # type: ignore[assignment]

if sys.platform == "win32" or fcntl is None:
    sys.exit("Hedgerow needs Linux or macOS. On Windows, install it inside WSL: `wsl --install`.")
