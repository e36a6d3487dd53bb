"""For `python -m pleura` and `torchrun -m pleura`."""

from pleura.cli.main import main

if __name__ == "__main__":
    main()
