"""A gallery's pictures and answers as HTML that needs no file."""

import base64
import html
import io

from fldash.charts.previews import picture
from fldash.results.gallery import Gallery, of_100
from fldash.runs import Run

VERDICTS = {
    "right": ("good", "✓ Right"),
    "fooled": ("bad", "✗ Fooled"),
    "mistaken": ("neutral", "✗ An ordinary mistake"),
}


def image(gallery: Gallery, row: int, *, sticker: bool = False) -> str:
    buffer = io.BytesIO()
    picture(gallery.pair(row)[int(sticker)], gallery.data.peak).save(buffer, "PNG")
    alt = f"{gallery.truth(row)} with the sticker" if sticker else gallery.truth(row)
    return f'<img alt="{html.escape(alt)}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def grid(gallery: Gallery, models: dict[str, Run], row: int | None = None) -> str:
    """A picture without and with the sticker down the side, and each model's answers across."""
    if row is None:
        row = gallery.recognized(list(models.values()), gallery.choices())
    answers = [gallery.answers(run, row) for run in models.values()]
    cells = ["<div></div>", *(f'<div class="fl-model">{html.escape(name)}</div>' for name in models)]
    for sticker, caption in ((False, "As it is"), (True, "With the sticker")):
        cells.append(f"<figure>{image(gallery, row, sticker=sticker)}<figcaption>{caption}</figcaption></figure>")
        for answer in (both[sticker] for both in answers):
            tone, note = VERDICTS[gallery.judge(answer, row, sticker=sticker)]
            cells.append(f'<div class="fl-answer fl-{tone}"><b>“{html.escape(answer)}”</b>{note}</div>')
    cells.append("<div></div>")
    for run in models.values():
        cells.append(f'<div class="fl-model">Fooled on {of_100(run, "attack_success")} of 100 pictures</div>')
    return f'<div class="fl-grid" style="--models: {len(models)}">{"".join(cells)}</div>'
