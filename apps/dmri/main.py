"""For `monailabel start_server --app apps/dmri --studies DIR`, or `python main.py --studies DIR`."""

from pleura.cli.app_main import main
from pleura.server.dmri.app import DmriApp

__all__ = ["DmriApp"]

if __name__ == "__main__":
    main(__file__)
