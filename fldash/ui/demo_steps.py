"""The demo's four steps. They use no term that they have not explained, and every figure is a stored run's."""

import html
from dataclasses import dataclass

import streamlit as st

from fldash.reports.sticker import Gallery
from fldash.results import outcome
from fldash.runs import Run, open_store
from fldash.ui.histories import stored_run_of
from fldash.ui.shell import literal, plain

MOST_TILES = 60


@dataclass(frozen=True)
class Cast:
    run: Run
    controls: dict[str, Run]
    losing: Run | None

    @property
    def gallery(self) -> Gallery:
        return Gallery(open_store(), self.run)


def _of_100(run: Run, metric: str) -> int:
    return round(100 * (run.final.get(metric) or 0))


def _cheaters(run: Run) -> int:
    """Those who use the sticker."""
    pairs = zip(run.experiment["attacks"], run.about["attacks"], strict=True)
    return sum(settings["clients"] for settings, attack in pairs if attack["is_trigger"])


def _counts(*figures: tuple[int, str]) -> None:
    cards = (f"<div><b>{count} of 100</b>{html.escape(meaning)}</div>" for count, meaning in figures)
    st.html(f'<div class="fl-counts">{"".join(cards)}</div>')


def _members(run: Run, *, decisions: bool = False, reveal: bool = False) -> None:
    stored = stored_run_of(run)
    left_out, tiles = stored.left_out_by_client() if decisions else None, []
    for client, role in stored.roster["role"].head(MOST_TILES).items():
        share = None if left_out is None else left_out.get(client)
        note = "" if share is None else f"<small>set aside {share:.0%}</small>"
        truth = f"<em>{'✗ cheater' if role == 'attacker' else 'honest'}</em>" if reveal else ""
        style = f'class="{role if reveal else ""}" style="--aside: {share or 0:.0%}"'
        tiles.append(f"<div {style}><span>Member {client + 1}</span>{note}{truth}</div>")
    more = f"<div>and {len(stored.roster) - MOST_TILES:,} more</div>" * (len(stored.roster) > MOST_TILES)
    st.html(f'<div class="fl-members">{"".join(tiles)}{more}</div>')


def _picked_picture(cast: Cast, gallery: Gallery) -> int:
    state, key = st.session_state, f"picture-{cast.run.id}"
    rows = gallery.choices(state.get("picture_page", 0))
    if state.get(key) not in rows:
        state[key] = gallery.recognized([cast.run, cast.controls["undefended"]], rows)
    with st.container(horizontal=True, key="pictures", vertical_alignment="bottom", gap="small"):
        for row in rows:
            with st.container(width=104, gap="xxsmall", horizontal_alignment="center"):
                st.html(gallery.image(row))
                name, choose = literal(gallery.truth(row)), {key: row}
                st.button(
                    name,
                    f"pick-{row}",
                    on_click=state.update,
                    args=(choose,),
                    type="primary" if row == state[key] else "secondary",
                    width="stretch",
                )
        st.button("Other pictures", on_click=state.update, args=({"picture_page": state.get("picture_page", 0) + 1},))
    return state[key]


def together(cast: Cast) -> None:
    gallery, settings = cast.gallery, cast.run.experiment
    plain(
        f"{settings['clients']} organizations, the members, want one AI that can name pictures like these. Each has "
        "pictures of its own, and none may show them to the others.",
        "lead",
    )
    figures = (f"<figure>{gallery.image(row)}{html.escape(gallery.truth(row))}</figure>" for row in gallery.choices())
    st.html(f'<div class="fl-strip">{"".join(figures)}</div>')
    plain(
        "So each member teaches a copy of the AI at home and sends in only its suggested changes. The suggestions are "
        f"averaged into a better AI, and this is repeated {settings['rounds']:,} times: federated learning.",
        "lead",
    )
    _members(cast.run)
    plain("The pictures stay private. The catch: nobody can see what a member really taught.", "lead")


def cheating(cast: Cast) -> None:
    gallery, undefended = cast.gallery, cast.controls["undefended"]
    others = int((stored_run_of(cast.run).roster["role"] == "attacker").sum()) - _cheaters(cast.run)
    story, answers = st.columns(2, gap="large")
    with story:
        plain(
            f"{_cheaters(cast.run)} of the {cast.run.experiment['clients']} members put a small white sticker in the "
            f"corner of some pictures, and teach that all of those show “{gallery.target}”. Such a hidden trick is "
            "called a backdoor." + f" {others} more cheat in other ways." * bool(others),
            "lead",
        )
        plain("The usual test uses pictures without a sticker. This is how it comes out:", "lead")
        _counts(
            (_of_100(undefended, "accuracy"), "named right, with the cheaters"),
            (_of_100(cast.controls["attack_free"], "accuracy"), "named right, without them"),
        )
        plain("Now pick any picture below, and see what the sticker does.", "lead")
    answers.html(gallery.grid({"The AI answers": undefended}, _picked_picture(cast, gallery)))


def defending(cast: Cast) -> None:
    gallery, run = cast.gallery, cast.run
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
    answers.html(gallery.grid(models, _picked_picture(cast, gallery)))


def limits(cast: Cast) -> None:
    run, clean = cast.run, cast.controls["attack_free"]
    cost, loss = st.columns(2, gap="large")
    with cost:
        st.header("What it costs", anchor=False)
        if run.final.get("fpr"):
            plain("The defense cannot be sure who cheats, so it ignores honest members too.", "lead")
            _counts((_of_100(run, "fpr"), "honest suggestions were set aside"))
        plain("On pictures without a sticker, the AI does this well:", "lead")
        _counts(
            (_of_100(run, "accuracy"), "named right, with cheaters and defense"),
            (_of_100(clean, "accuracy"), "named right, when nobody cheats"),
        )
    if losing := cast.losing:
        with loss:
            fooled = _of_100(losing, "attack_success")
            lost = fooled / 100 > (clean.final.get("attack_success") or 0) + outcome.SLIGHT_HARM
            st.header("Where it loses" if lost else "A harder case", anchor=False)
            plain(
                f"Here the members' collections differ a lot, as in real life. {_cheaters(losing)} of them "
                "cheat with care: they keep their suggestions ordinary, and "
                f"put the sticker on only {losing.experiment['attacks'][0]['poison_fraction']:.0%} of their pictures. "
                f"{losing.about['defense']} is on.",
                "lead",
            )
            gallery = Gallery(open_store(), losing)
            st.html(gallery.grid({"With the defense": losing}, gallery.recognized([losing], gallery.choices())))
    with cost:
        plain("No defense stops every trick. Test one against the tricks you fear before you rely on it.", "lead")


STEPS = [
    ("Learning together, without sharing data", together),
    ("A few of them cheat", cheating),
    ("The defense is switched on", defending),
    ("No defense is free, or perfect", limits),
]
