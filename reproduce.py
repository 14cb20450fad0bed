"""Run `python reproduce.py --help`. The installed command `seqrepro` is the same function."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("seqrepro needs Python 3.11 or newer.")
    from reproductions import main

    sys.exit(main())
