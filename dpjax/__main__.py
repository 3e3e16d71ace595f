"""`python -m dpjax` is the `dpjax` command."""

from dpjax.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
