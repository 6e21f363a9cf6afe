"""Self-contained HTML pages: no script, and no asset from elsewhere."""

import base64
import io

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from flawline.scan import Pixels


def render(package: str, template: str, **values: object) -> bytes:
    """Fill a template from `package`'s `templates` folder. Every value is escaped."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("flawline")])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    # A file name that is not valid UTF-8 must not cost the whole report.
    return environment.get_template(template).render(values).encode(errors="replace")


def figure_uri(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Creator": None, "Date": None})
    return _uri("image/svg+xml", buffer)


def picture_uri(pixels: Pixels) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=88, subsampling=0)
    return _uri("image/jpeg", buffer)


def _uri(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
