"""For `monailabel start_server --app apps/cxr --studies DIR`, or `python main.py --studies DIR`."""

from pleura.cli.app_main import main
from pleura.server.cxr.app import CxrApp

__all__ = ["CxrApp"]

if __name__ == "__main__":
    main(__file__)
