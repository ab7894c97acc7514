"""`python -m postroom_cli` is the `postroom` command."""

from postroom_cli.main import main

main()
