from pathlib import Path

import click

from hwmon.model.errors import UserError

SHIPPED = Path(__file__).parent.with_name("dashboards")


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite files that differ.")
def dashboards(directory: Path, force: bool) -> int:
    """Write out the files for Grafana and Prometheus."""
    shipped = sorted(path for path in SHIPPED.iterdir() if path.suffix in (".json", ".yml"))
    files = {directory / path.name: path.read_bytes() for path in shipped}
    for path, data in files.items():
        if not force and path.exists() and path.read_bytes() != data:
            raise UserError(
                f"{path} exists and differs: nothing was written; --force overwrites it"
            )
    directory.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        path.write_bytes(data)
        click.echo(path)
    return 0
