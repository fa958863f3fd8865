"""`completion`: prints the script for a shell."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print a script with which a shell completes commands, options and bucket ids.

    Example: opfuzz completion bash > ~/.opfuzz.bash && . ~/.opfuzz.bash
    """
    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(context.find_root().command, {}, "opfuzz", "_OPFUZZ_COMPLETE").source())
