from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import ModelOption
from pleura.cli.printing import print_scores
from pleura.cli.training_progress import training_progress

app = typer.Typer()


@app.command()
def evaluate(
    studies: Annotated[
        Path, typer.Option(help="The studies folder, whose edited and reviewed labels are the truth.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A CSV of the summary; each case goes to <name>_cases.csv."),
    ] = None,
    model: ModelOption = None,
    masks: Annotated[
        Path | None, typer.Option(help="Score this folder of <id> label files instead of a model.")
    ] = None,
    scenario: Annotated[
        list[str] | None, typer.Option(help="F, G, H, 4, 5, 6 or repeat. Give several to train only once.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Training time for scenarios; 0 uses the model as it is.")
    ] = None,
    recipe: Annotated[str, typer.Option(help="For scenarios: default or paper.")] = "default",
    reflections: Annotated[str, typer.Option(help="For the paper's recipe, as in its Table 2.")] = "",
    method: Annotated[str, typer.Option(help="For experiments 4 to 6: boxes or carry.")] = "boxes",
) -> None:
    """Score a model or another tool's masks, or run the paper's experiments.

    Example: pleura evaluate --studies studies -o scores.csv
    """
    from pleura.batch.evaluation import Evaluation
    from pleura.studies.store import Studies

    if masks and (model or scenario):
        raise typer.BadParameter("It cannot be combined with --model or --scenario.", param_hint="--masks")
    opened = Studies(studies)
    with Cohort(opened.problems) as cohort:
        evaluation = Evaluation(opened, cohort, on_note=print, on_summary=print_scores)
        if masks:
            evaluation.of_masks(masks)
        elif scenario:
            evaluation.of_scenarios(
                scenario, model, minutes, (recipe, reflections), method, training_progress
            )
        else:
            evaluation.of_model(model)
        if output:
            evaluation.write(output)
