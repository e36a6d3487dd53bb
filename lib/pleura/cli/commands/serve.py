from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]

_FIRST_STEPS = {
    "dmri": """In 3D Slicer, open the MONAI Label module (or the Pleura module), and enter
  MONAI Label server:  {address}
Then press the button beside it and Next Sample, correct what is wrong, and press Submit Label.""",
    "cxr": "In 3D Slicer, open Pleura's chest X-ray panel and enter the server address {address}",
}


@app.command()
def serve(
    studies: Annotated[Path, typer.Option(help="The folder of images; labels are saved inside it.")],
    name: Annotated[str, typer.Option("--app", help="dmri, cxr, or a lab's own app folder.")] = "dmri",
    port: Port = 8000,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets in other machines, and needs logins.")
    ] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(help="A DNS name that clients use.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(exists=True, help="A PEM certificate, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(exists=True, help="The certificate's key.")] = None,
    train_every: Annotated[int, typer.Option(min=0, help="Retrain after so many labels; 0: never.")] = 0,
    train_minutes: Annotated[float, typer.Option(help="The length of a retraining run.")] = 10,
    background_scoring: Annotated[bool, typer.Option(help="Rank images by uncertainty when idle.")] = True,
) -> None:
    """Serve a studies folder to 3D Slicer.

    Example: pleura serve --studies scans
    """
    from pleura.server.preloading import preload

    if (tls_cert is None) != (tls_key is None):
        raise typer.BadParameter("--tls-cert and --tls-key go together.")
    conf = {
        "allow_hosts": ",".join(allow_host or []),
        "train_every": train_every,
        "train_minutes": train_minutes,
        "background_scoring": background_scoring,
    }
    preload(whole_monai=name not in _FIRST_STEPS)
    _serve(name, studies, conf, host, port, (tls_cert, tls_key) if tls_cert and tls_key else None)


@app.command()
def demo(
    studies: Annotated[Path, typer.Option(help="Where to write the subjects.")] = Path("demo"),
    port: Port = 8000,
) -> None:
    """Write a few simulated breathing children, and serve them.

    The server starts once the first child is written, and the others follow. Subjects that are already
    there stay as they are, with your labels.

    Example: pleura demo --port 8001
    """
    print(f"Writing simulated subjects to {studies} ...", flush=True)
    from pleura.server.preloading import preload
    from pleura.simulation.demo import writing_demo

    with writing_demo(studies) as first_child:
        preload(whole_monai=False)
        first_child.result()
        _serve("dmri", studies, {}, "127.0.0.1", port, None)


def _serve(name: str, studies: Path, conf: dict, host: str, port: int, tls: tuple[Path, Path] | None) -> None:
    import logging

    from pleura.server import launcher

    def announce(address: str) -> None:
        steps = _FIRST_STEPS.get(name, "In 3D Slicer, enter the server address {address}")
        print(f"Serving {studies}. Stop with Ctrl+C.\n\n{steps.format(address=address)}\n", flush=True)

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("pleura").setLevel(logging.INFO)
    launcher.serve(launcher.load_app(name, studies, conf), host=host, port=port, tls=tls, on_ready=announce)
