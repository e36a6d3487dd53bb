import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.options import StudiesOption
from pleura.cli.training_progress import among_ranks, training_progress

app = typer.Typer()


@app.command()
@among_ranks()
def train(
    studies: StudiesOption,
    minutes: Annotated[
        float | None, typer.Option(help="Training time, before validation. [default: 10]")
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="default, or paper: 10,000 steps an organ unless --minutes ends it.")
    ] = "default",
    reflections: Annotated[
        str, typer.Option(help="For the paper's recipe, as in its Table 2: 0, 01, 012...")
    ] = "",
) -> None:
    """Retrain on the submitted labels, and serve the new model if it is better.

    Ctrl-C stops; the next run goes on from there.

    Example: pleura train --studies studies --minutes 30
    """
    from pleura.studies.store import Studies
    from pleura.training.retrain import retrain

    stop = threading.Event()
    interrupt = signal.signal(signal.SIGINT, lambda number, frame: stop.set())
    try:
        with training_progress() as show:
            verdict = retrain(
                Studies(studies),
                minutes=minutes,
                recipe=recipe,
                reflections=reflections,
                on_progress=show,
                should_stop=stop.is_set,
            )
    finally:
        signal.signal(signal.SIGINT, interrupt)
    for name, value in verdict.scores.items():
        print(f"{name:13} {verdict.previous_scores[name]:.3f} -> {value:.3f}")
    print(f"Version {verdict.version}. {verdict.reason}" if verdict.version else verdict.reason)


@app.command()
@among_ranks()
def pretrain(
    anatomy: Annotated[Path, typer.Argument(help="A folder of <case>/labels.nii.gz and <case>/labels.json.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")],
    minutes: Annotated[
        float, typer.Option(min=0.01, help="Training time, shared between the networks.")
    ] = 400,
    leave_out: Annotated[list[str] | None, typer.Option(help="A case to keep for testing.")] = None,
    start: Annotated[Path | None, typer.Option(help="A model folder to go on from.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="With --start, a network to train: dlr, abcnet, clicks, edges or confidence."),
    ] = None,
) -> None:
    """Train a model from simulated scans alone, as the shipped one was. Run it again to resume.

    Downloads ImageNet weights for the backbones of DL-R and the edge network.

    Example: pleura pretrain anatomy -o my-model --leave-out mesh50_male
    """
    from pleura.training import pretrain as pretraining
    from pleura.training.run import Run

    with training_progress() as show:
        run = Run(minutes, output / "checkpoints", show)
        pretraining.pretrain(anatomy, output, run, leave_out=leave_out or (), start=start, only=only or ())
    print(f"Wrote {output}")
