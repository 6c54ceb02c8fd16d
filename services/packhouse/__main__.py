import atexit
import gc
import sys


def main() -> None:
    # Imports make many objects and little garbage. Searching them, also at exit, slows every command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Build systems run `ops list` once a model, and loading Typer would take most of its time.
    if sys.argv[1:3] == ["ops", "list"]:
        from packhouse.listing import try_listing

        if try_listing(sys.argv[3:]):
            return
    from packhouse import cli

    cli.main()


if __name__ == "__main__":
    main()
