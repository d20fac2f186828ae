"""`python -m nbdag`, the same as `nbdag`."""

from nbdag.cli.main import main

if __name__ == "__main__":
    main()
