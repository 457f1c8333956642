"""The demo's four steps. They use no term that they have not explained, and every figure is a stored run's."""

import html
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import streamlit as st

from fldash.reports import sticker
from fldash.results import judgment
from fldash.results.gallery import Gallery, of_100
from fldash.results.stored_attacks import attacks_of
from fldash.runs import Run, open_store
from fldash.ui.kept_runs import stored_run_of
from fldash.ui.shell import literal, plain

MOST_TILES = 60


@dataclass(frozen=True)
class Cast:
    run: Run
    controls: dict[str, Run]
    losing: Run | None

    @cached_property
    def gallery(self) -> Gallery:
        return Gallery(open_store(), self.run)


def _cheaters(run: Run) -> int:
    """Those who use the sticker."""
    return sum(attack.clients for attack in attacks_of(run) if attack.is_trigger)


def _counts(*figures: tuple[int, str]) -> None:
    cards = (f"<div><b>{count} of 100</b>{html.escape(meaning)}</div>" for count, meaning in figures)
    st.html(f'<div class="fl-counts">{"".join(cards)}</div>')


def _members(run: Run, *, decisions: bool = False, reveal: bool = False) -> None:
    stored = stored_run_of(run)
    left_out = stored.left_out_by_client() if decisions else None
    tiles = []
    for client, role in stored.roster["role"].head(MOST_TILES).items():
        share = None if left_out is None else left_out.get(client)
        note = "" if share is None else f"<small>set aside {share:.0%}</small>"
        truth = f"<em>{'✗ cheater' if role == 'attacker' else 'honest'}</em>" if reveal else ""
        style = f'class="{role if reveal else ""}" style="--aside: {share or 0:.0%}"'
        tiles.append(f"<div {style}><span>Member {client + 1}</span>{note}{truth}</div>")
    if len(stored.roster) > MOST_TILES:
        tiles.append(f"<div>and {len(stored.roster) - MOST_TILES:,} more</div>")
    st.html(f'<div class="fl-members">{"".join(tiles)}</div>')


def _picked_picture(cast: Cast) -> int:
    gallery = cast.gallery
    state = st.session_state
    key = f"picture-{cast.run.id}"
    page = state.get("picture_page", 0)
    rows = gallery.choices(page)
    if state.get(key) not in rows:
        state[key] = gallery.recognized([cast.run, cast.controls["undefended"]], rows)
    with st.container(horizontal=True, key="pictures", vertical_alignment="bottom", gap="small"):
        for row in rows:
            with st.container(width=104, gap="xxsmall", horizontal_alignment="center"):
                st.html(sticker.image(gallery, row))
                name = literal(gallery.truth(row))
                kind: Literal["primary", "secondary"] = "primary" if row == state[key] else "secondary"
                st.button(name, f"pick-{row}", on_click=state.update, args=({key: row},), type=kind, width="stretch")
        st.button("Other pictures", on_click=state.update, args=({"picture_page": page + 1},))
    return state[key]


def together(cast: Cast) -> None:
    gallery = cast.gallery
    settings = cast.run.experiment
    plain(
        f"{settings['clients']} organizations, the members, want one AI that can name pictures like these. Each has "
        "pictures of its own, and none may show them to the others.",
        "lead",
    )
    captions = {row: html.escape(gallery.truth(row)) for row in gallery.choices()}
    figures = (f"<figure>{sticker.image(gallery, row)}{caption}</figure>" for row, caption in captions.items())
    st.html(f'<div class="fl-strip">{"".join(figures)}</div>')
    plain(
        "So each member teaches a copy of the AI at home and sends in only its suggested changes. The suggestions are "
        f"averaged into a better AI, and this is repeated {settings['rounds']:,} times: federated learning.",
        "lead",
    )
    _members(cast.run)
    plain("The pictures stay private. The catch: nobody can see what a member really taught.", "lead")


def cheating(cast: Cast) -> None:
    undefended = cast.controls["undefended"]
    others = int((stored_run_of(cast.run).roster["role"] == "attacker").sum()) - _cheaters(cast.run)
    story, answers = st.columns(2, gap="large")
    with story:
        plain(
            f"{_cheaters(cast.run)} of the {cast.run.experiment['clients']} members put a small white sticker in the "
            f"corner of some pictures, and teach that all of those show “{cast.gallery.target}”. Such a hidden trick "
            "is called a backdoor." + (f" {others} more cheat in other ways." if others else ""),
            "lead",
        )
        plain("The usual test uses pictures without a sticker. This is how it comes out:", "lead")
        _counts(
            (of_100(undefended, "accuracy"), "named right, with the cheaters"),
            (of_100(cast.controls["attack_free"], "accuracy"), "named right, without them"),
        )
        plain("Now pick any picture below, and see what the sticker does.", "lead")
    answers.html(sticker.grid(cast.gallery, {"The AI answers": undefended}, _picked_picture(cast)))


def defending(cast: Cast) -> None:
    run = cast.run
    story, answers = st.columns(2, gap="large")
    with story:
        what = "compares the members' suggestions and holds back those that stand out"
        plain(
            f"The same cheaters try again. Now a defense, {run.about['defense']}, {what}. Nobody tells it who cheats.",
            "lead",
        )
        reveal = st.toggle("Reveal the cheaters")
        _members(run, decisions=True, reveal=reveal)
        if run.final.get("fpr") is not None:
            plain("“Set aside” is how often the defense ignored that member's suggestion.", "quiet")
    models = {"With no defense": cast.controls["undefended"], "With the defense": run}
    answers.html(sticker.grid(cast.gallery, models, _picked_picture(cast)))


def limits(cast: Cast) -> None:
    run = cast.run
    clean = cast.controls["attack_free"]
    cost, loss = st.columns(2, gap="large")
    with cost:
        st.header("What it costs", anchor=False)
        if run.final.get("fpr"):
            plain("The defense cannot be sure who cheats, so it ignores honest members too.", "lead")
            _counts((of_100(run, "fpr"), "honest suggestions were set aside"))
        plain("On pictures without a sticker, the AI does this well:", "lead")
        _counts(
            (of_100(run, "accuracy"), "named right, with cheaters and defense"),
            (of_100(clean, "accuracy"), "named right, when nobody cheats"),
        )
    if losing := cast.losing:
        with loss:
            fooled = of_100(losing, "attack_success")
            lost = fooled / 100 > (clean.final.get("attack_success") or 0) + judgment.SLIGHT_HARM
            st.header("Where it loses" if lost else "A harder case", anchor=False)
            plain(
                f"Here the members' collections differ a lot, as in real life. {_cheaters(losing)} of them "
                "cheat with care: they keep their suggestions ordinary, and "
                f"put the sticker on only {attacks_of(losing)[0].settings['poison_fraction']:.0%} of their pictures. "
                f"{losing.about['defense']} is on.",
                "lead",
            )
            st.html(sticker.grid(Gallery(open_store(), losing), {"With the defense": losing}))
    with cost:
        plain("No defense stops every trick. Test one against the tricks you fear before you rely on it.", "lead")


STEPS = [
    ("Learning together, without sharing data", together),
    ("A few of them cheat", cheating),
    ("The defense is switched on", defending),
    ("No defense is free, or perfect", limits),
]
