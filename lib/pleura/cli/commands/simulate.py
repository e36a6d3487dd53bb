import typer

from pleura.cli.options import Output

app = typer.Typer()


@app.command()
def simulate(output: Output) -> None:
    """Write the tutorial's data: three simulated visits as DICOM, the lab's two tables, and one label.

    Example: pleura simulate -o tutorial
    """
    from pleura.simulation.practice import write_practice_data

    write_practice_data(output)
    print(f"Wrote simulated scans to {output}.")
